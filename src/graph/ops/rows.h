/* Rows of a table [N, ...] are an int64 vector [K] with values [K, ...]. -1 stands for no row. */
#ifndef STEPC_GRAPH_OPS_ROWS_H
#define STEPC_GRAPH_OPS_ROWS_H

#include "graph/op.h"

/* Adds the values of equal rows in the place of the first, and makes the others -1 and zeros. */
void stepc_coalesce_rows(stepc_graph *g, stepc_value **rows, stepc_value **values);

/* A table of `length` rows that is zero but for `values`. */
stepc_value *stepc_spread_rows(stepc_graph *g, stepc_value *values, stepc_value *rows,
                               stepc_dim length);

/* Also gives the shape of their values. False after a failure. */
bool stepc_accepts_rows(stepc_graph *g, const stepc_value *table, const stepc_value *rows,
                        stepc_shape *picked);

#endif
