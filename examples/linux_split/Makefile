# make FIRMWARE=path/to/out/firmware ONNXRUNTIME=path/to/onnxruntime, for a reduction made with --name oven.
# ONNXRUNTIME is an unpacked release, with include/ and lib/. To cross-compile, add CC=aarch64-linux-gnu-gcc.
FIRMWARE ?= out/firmware
ONNXRUNTIME ?= /usr/local

CFLAGS = -O2 -std=c99 -Wall -Wextra
CPPFLAGS = -I$(FIRMWARE) -isystem $(ONNXRUNTIME)/include -isystem $(ONNXRUNTIME)/include/onnxruntime
LDFLAGS = -L$(ONNXRUNTIME)/lib -Wl,-rpath,$(abspath $(ONNXRUNTIME))/lib
LDLIBS = -lonnxruntime -lm

classify: classify.c $(FIRMWARE)/oven_head.h
	$(CC) $(CFLAGS) $(CPPFLAGS) $(LDFLAGS) $< $(LDLIBS) -o $@
