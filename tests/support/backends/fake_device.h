/* What the fake device's driver and families share. Weights are packed as floats [n, k]. */
#ifndef BQ_TESTS_FAKE_DEVICE_H
#define BQ_TESTS_FAKE_DEVICE_H

#include "bq_plans.h"

extern bq_driver fake_driver;

enum { FAKE_TEXT_BYTES = 512 };
enum { FAKE_TILE, FAKE_SPLIT, FAKE_STAGES }; /* fake_inline's axes */

/* A setting from BQ_FAKE, or `otherwise`. */
const char *fake_text(const char *key, const char *otherwise, char text[FAKE_TEXT_BYTES]);
double fake_number(const char *key, double otherwise);
void fake_log(const char *format, ...) __attribute__((format(printf, 1, 2)));
void fake_wait(const char *key);

/* Queues a call, which `run` carries out when its result is first needed. */
typedef bq_status fake_kernel(const bq_instance *instance, const bq_call *call);
bq_status fake_launch(const bq_instance *instance, const bq_call *call, fake_kernel *run,
                      double time_us);

#endif
