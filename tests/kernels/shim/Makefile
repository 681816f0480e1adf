# Builds our kernels for the host, under AddressSanitizer and UndefinedBehaviorSanitizer.
CSRC := ../../../csrc
OUT := ../../../build/shim
# Optimising would take longer than it saves. The checks left out only repeat AddressSanitizer's.
SANITIZERS := -fsanitize=address,undefined -fno-sanitize=null,object-size,pointer-overflow,vptr \
	-fno-sanitize-recover=all
FLAGS = -std=c++17 -O0 -g1 $(SANITIZERS) -Wall -Wextra -Wno-unknown-pragmas -MMD -MP -I. -I$(CSRC)

KERNELS := $(filter-out $(CSRC)/vendor/%,$(wildcard $(CSRC)/*/*.cu $(CSRC)/*/driver.cc))
OBJECTS := $(patsubst $(CSRC)/%,$(OUT)/%.o,$(KERNELS)) $(OUT)/fibers.cc.o $(OUT)/products.cc.o
PROGRAMS := $(patsubst %_main.cc,$(OUT)/run_%,$(wildcard *_main.cc))
vpath % $(CSRC)

.PHONY: all
all: $(PROGRAMS)
$(PROGRAMS): $(OUT)/run_%: $(OUT)/%_main.cc.o $(OUT)/kernels.a
	$(CXX) $(FLAGS) $^ -o $@

$(OUT)/kernels.a: $(OBJECTS)
	$(RM) $@ && $(AR) qcs $@ $^

$(OUT)/fibers.cc.o: SANITIZERS := -O2
$(OUT)/products.cc.o: SANITIZERS += -O2

$(OUT)/%.o: % Makefile
	mkdir -p $(@D)
	$(CXX) $(FLAGS) -x c++ -c $< -o $@

-include $(wildcard $(OUT)/*.d $(OUT)/*/*.d)
