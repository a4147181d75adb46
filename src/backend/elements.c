#include "backend/elements.h"

#include <math.h>

double stepc_load_element(stepc_dtype dtype, const void *data, int64_t offset)
{
    switch (dtype) {
    case STEPC_F32:
        return ((const float *)data)[offset];
    case STEPC_F64:
        return ((const double *)data)[offset];
    case STEPC_I64:
        return (double)((const int64_t *)data)[offset];
    case STEPC_BOOL:
        break;
    }
    return ((const uint8_t *)data)[offset] != 0;
}

void stepc_store_element(stepc_dtype dtype, void *data, int64_t offset, double value)
{
    switch (dtype) {
    case STEPC_F32:
        ((float *)data)[offset] = (float)value;
        break;
    case STEPC_F64:
        ((double *)data)[offset] = value;
        break;
    case STEPC_I64:
        ((int64_t *)data)[offset] = fabs(value) < 0x1p63 ? (int64_t)value : INT64_MIN;
        break;
    case STEPC_BOOL:
        ((uint8_t *)data)[offset] = value != 0;
        break;
    }
}

int64_t stepc_element_offset(const stepc_tensor *tensor, int64_t index)
{
    int64_t offset = 0;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        offset += index % tensor->sizes[axis] * tensor->strides[axis];
        index /= tensor->sizes[axis];
    }
    return offset;
}
