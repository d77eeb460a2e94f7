/* A made-up database whose figures are known. */
#ifndef BQ_TESTS_FLEET_CAMPAIGN_H
#define BQ_TESTS_FLEET_CAMPAIGN_H

#include "tests/support/records.h"

#define MARKUP "</script></pre><img src=x onerror='console.log(1)'>&\"<!--"

/*
 * Problems have n of 1000, 2000 and so on, and are tuned at the 14 counts from 1 to 8192.
 * - "fused" takes (10 + tokens) * n / 1000 us at tile 1, and `tile` times that up to `tiles`.
 * - "vendor" takes (60 + tokens / 2) * n / 1000 us, so it wins past 100 tokens.
 * - The untuned plan takes half as long again as the winner.
 * MARKUP is the run's name and driver, and the message of one failure, which also holds bad UTF-8.
 */
void write_campaign(const char *path, int problems, int tiles);

#endif
