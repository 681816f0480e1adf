# Builds the fused kernels for the host, under AddressSanitizer and UndefinedBehaviorSanitizer.
CSRC := ../../csrc
OUT := ../../build/shim
FLAGS := -std=c++17 -Og -g1 -fsanitize=address,undefined -fno-sanitize-recover=all \
	-Wall -Wextra -Wno-unknown-pragmas -Wno-maybe-uninitialized -I. -I$(CSRC)
HEADERS := Makefile common/simt.h $(wildcard $(CSRC)/common/*.h $(CSRC)/kernels/*.h)
OBJECTS := $(addprefix $(OUT)/,small_posv.o small_gesv.o small_eigh.o fibers.o main.o)

$(OUT)/shim: $(OBJECTS)
	$(CXX) $(FLAGS) $^ -o $@

$(OUT)/%.o: $(CSRC)/kernels/%.cu $(HEADERS) | $(OUT)
	$(CXX) $(FLAGS) -x c++ -c $< -o $@

$(OUT)/%.o: %.cc $(HEADERS) | $(OUT)
	$(CXX) $(FLAGS) -c $< -o $@

$(OUT):
	mkdir -p $@
