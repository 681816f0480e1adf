# Builds our kernels for the host, under AddressSanitizer and UndefinedBehaviorSanitizer.
CSRC := ../../csrc
OUT := ../../build/shim
FLAGS := -std=c++17 -Og -g1 -fsanitize=address,undefined -fno-sanitize-recover=all \
	-Wall -Wextra -Wno-unknown-pragmas -Wno-maybe-uninitialized -I. -I$(CSRC)
HEADERS := Makefile arrays.h common/simt.h $(shell find $(CSRC)/common $(CSRC)/kernels -name '*.h')
vpath %.cu $(CSRC)/kernels $(CSRC)/kernels/exact $(CSRC)/kernels/eigh

.PHONY: all small exact eigh
all: small exact eigh
small exact eigh: %: $(OUT)/%

$(OUT)/small: $(addprefix $(OUT)/,small_posv.o small_gesv.o small_eigh.o small_main.o)
$(OUT)/exact: $(addprefix $(OUT)/,modular_inverse.o lifting.o crt_product.o exact_main.o)
$(OUT)/eigh: $(addprefix $(OUT)/,tridiagonalize.o bisection.o divide_and_conquer.o \
	product.o transform_back.o large_eigh.o plan.o eigh_main.o)
$(OUT)/small $(OUT)/exact $(OUT)/eigh: $(OUT)/fibers.o
	$(CXX) $(FLAGS) $^ -o $@

$(OUT)/%.o: %.cu $(HEADERS) | $(OUT)
	$(CXX) $(FLAGS) -x c++ -c $< -o $@

$(OUT)/%.o: %.cc $(HEADERS) | $(OUT)
	$(CXX) $(FLAGS) -c $< -o $@

$(OUT):
	mkdir -p $@
