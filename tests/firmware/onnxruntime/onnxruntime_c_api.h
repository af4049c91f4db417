/* The wheel of ONNX Runtime has its library but not its header. This declares the calls that the Linux
 * example makes, at their indices in the library's table of functions, which only ever grows at its end. */
#include <stddef.h>
#include <stdint.h>

#define ORT_API_VERSION 14

enum {
    OrtDeviceAllocator = 0,
    OrtMemTypeDefault = 0,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
    ORT_LOGGING_LEVEL_ERROR = 3
};

typedef struct OrtAllocator OrtAllocator;
typedef struct OrtEnv OrtEnv;
typedef struct OrtMemoryInfo OrtMemoryInfo;
typedef struct OrtSession OrtSession;
typedef struct OrtStatus OrtStatus;
typedef struct OrtTensorTypeAndShapeInfo OrtTensorTypeAndShapeInfo;
typedef struct OrtValue OrtValue;

#define AT(index, result, name, ...) \
    struct {                         \
        void *before_##name[index];  \
        result (*name)(__VA_ARGS__); \
    }

typedef union {
    AT(2, const char *, GetErrorMessage, const OrtStatus *);
    AT(3, OrtStatus *, CreateEnv, int, const char *, OrtEnv **);
    AT(7, OrtStatus *, CreateSession, const OrtEnv *, const char *, const void *, OrtSession **);
    AT(9, OrtStatus *, Run, OrtSession *, const void *, const char *const *, const OrtValue *const *, size_t,
       const char *const *, size_t, OrtValue **);
    AT(36, OrtStatus *, SessionGetInputName, const OrtSession *, size_t, OrtAllocator *, char **);
    AT(37, OrtStatus *, SessionGetOutputName, const OrtSession *, size_t, OrtAllocator *, char **);
    AT(49, OrtStatus *, CreateTensorWithDataAsOrtValue, const OrtMemoryInfo *, void *, size_t,
       const int64_t *, size_t, int, OrtValue **);
    AT(51, OrtStatus *, GetTensorMutableData, OrtValue *, void **);
    AT(64, OrtStatus *, GetTensorShapeElementCount, const OrtTensorTypeAndShapeInfo *, size_t *);
    AT(65, OrtStatus *, GetTensorTypeAndShape, const OrtValue *, OrtTensorTypeAndShapeInfo **);
    AT(69, OrtStatus *, CreateCpuMemoryInfo, int, int, OrtMemoryInfo **);
    AT(76, OrtStatus *, AllocatorFree, OrtAllocator *, void *);
    AT(78, OrtStatus *, GetAllocatorWithDefaultOptions, OrtAllocator **);
    AT(92, void, ReleaseEnv, OrtEnv *);
    AT(94, void, ReleaseMemoryInfo, OrtMemoryInfo *);
    AT(95, void, ReleaseSession, OrtSession *);
    AT(96, void, ReleaseValue, OrtValue *);
    AT(99, void, ReleaseTensorTypeAndShapeInfo, OrtTensorTypeAndShapeInfo *);
} OrtApi;

typedef struct {
    const OrtApi *(*GetApi)(uint32_t version);
} OrtApiBase;

const OrtApiBase *OrtGetApiBase(void);
