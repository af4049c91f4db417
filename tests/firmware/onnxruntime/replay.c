/* A stub of ONNX Runtime for a processor that the wheel's library is not built for. It writes its input
 * tensor to the file "input", and returns the floats in the file "features". */
#include <stdio.h>

#include "onnxruntime_c_api.h"

static float features[1 << 16];
static size_t feature_count;

static OrtStatus *record_input(const OrtMemoryInfo *memory, void *data, size_t bytes, const int64_t *shape,
                               size_t rank, int type, OrtValue **value)
{
    FILE *input_file = fopen("input", "wb"), *feature_file = fopen("features", "rb");

    (void)memory, (void)shape, (void)rank, (void)type, (void)value;
    fwrite(data, 1, bytes, input_file);
    feature_count = fread(features, sizeof *features, sizeof features / sizeof *features, feature_file);
    fclose(input_file);
    fclose(feature_file);
    return NULL;
}

static OrtStatus *get_feature_count(const OrtTensorTypeAndShapeInfo *shape, size_t *count)
{
    (void)shape;
    *count = feature_count;
    return NULL;
}

static OrtStatus *get_features(OrtValue *value, void **data)
{
    (void)value;
    *data = features;
    return NULL;
}

/* Every other call. Arm's calling conventions let it ignore its arguments. */
static OrtStatus *return_success(void)
{
    return NULL;
}

static const OrtApi *get_api(uint32_t version)
{
    static union {
        OrtApi api;
        OrtStatus *(*functions[sizeof(OrtApi) / sizeof(void *)])(void);
    } table;

    (void)version;
    for (size_t i = 0; i < sizeof table.functions / sizeof *table.functions; i++) {
        table.functions[i] = return_success;
    }
    table.api.CreateTensorWithDataAsOrtValue = record_input;
    table.api.GetTensorShapeElementCount = get_feature_count;
    table.api.GetTensorMutableData = get_features;
    return &table.api;
}

const OrtApiBase *OrtGetApiBase(void)
{
    static const OrtApiBase base = {get_api};
    return &base;
}
