/* A table for the mock device, in the form of an exported header. */
#ifndef MOCK_TABLE_H
#define MOCK_TABLE_H

#include "bq_table.h"

static const bq_table_range mock_ranges[] = {
    { 16, "mock_tiled", "{\"tile\":16,\"split\":4}" },
    { 64, "mock_tiled", "{\"tile\":32,\"split\":1}" },
    { 256, "mock_tiled", "{\"tile\":128,\"split\":1}" },
    { BQ_ANY_TOKENS, "mock_vendor", "{}" },
};

static const bq_table_entry mock_entries[] = {
    { "{\"format\":\"nvfp4\",\"k\":64,\"n\":8}", "mock_plain.1", 1, 8192, 4, mock_ranges },
};

static const bq_table bq_table_mock = {
    BQ_TABLE_VERSION, "mock", "mock", "Mock Device", 4, "graph,cold", 1, mock_entries,
};

#endif
