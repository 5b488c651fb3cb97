// A window that slides over a feature map.
#include "tensor.h"

typedef struct {
    int rows, columns, row_step, column_step, top, left, row_dilation, column_dilation;
} Window;
