# Builds our kernels for the host, under AddressSanitizer and UndefinedBehaviorSanitizer.
CSRC := ../../csrc
OUT := ../../build/shim
FLAGS := -std=c++17 -Og -g1 -fsanitize=address,undefined -fno-sanitize-recover=all \
	-Wall -Wextra -Wno-unknown-pragmas -Wno-maybe-uninitialized -I. -I$(CSRC)
HEADERS := Makefile arrays.h common/simt.h $(shell find $(CSRC)/common $(CSRC)/kernels $(CSRC)/solvers -name '*.h')
vpath %.cu $(CSRC)/kernels $(CSRC)/kernels/exact $(CSRC)/kernels/eigh $(CSRC)/kernels/dense \
	$(CSRC)/kernels/sparse
vpath %.cc $(CSRC)/solvers

PROGRAMS := small dense exact eigh sparse
.PHONY: all $(PROGRAMS)
all: $(PROGRAMS)
$(PROGRAMS): %: $(OUT)/%

$(OUT)/small: $(addprefix $(OUT)/,small_posv.o small_gesv.o small_eigh.o small_main.o)
$(OUT)/dense: $(addprefix $(OUT)/,by_teams.o on_chip.o triangular.o lu_steps.o \
	cholesky_preparation.o lu_preparation.o checked_solve.o null_vector.o \
	qr_steps.o small_gels.o rank.o streamed.o gradients.o cholesky.o \
	lu.o qr.o substitution.o products.o dense_main.o)
$(OUT)/exact: $(addprefix $(OUT)/,modular_inverse.o lifting.o crt_product.o exact_main.o)
$(OUT)/eigh: $(addprefix $(OUT)/,tridiagonalize.o bisection.o divide_and_conquer.o \
	product.o transform_back.o reflect_few.o large_eigh.o plan.o eigh_main.o)
$(OUT)/sparse: $(addprefix $(OUT)/,sparse_products.o incomplete_lu.o comparison.o sparse_main.o)
$(addprefix $(OUT)/,$(PROGRAMS)): $(OUT)/fibers.o
	$(CXX) $(FLAGS) $^ -o $@

$(OUT)/%.o: %.cu $(HEADERS) | $(OUT)
	$(CXX) $(FLAGS) -x c++ -c $< -o $@

$(OUT)/%.o: %.cc $(HEADERS) | $(OUT)
	$(CXX) $(FLAGS) -c $< -o $@

$(OUT):
	mkdir -p $@
