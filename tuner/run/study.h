/*
 * What is known about one problem in one layout and order: a grid of token counts, the candidates
 * for them, and their timings.
 *
 * Clocks drift, so plans are only ever compared within an experiment: a few plans timed in turn at
 * one count. An experiment's first plan, its lead, ties the others to what was timed there before.
 * All that a study knows comes from bq_study_absorb, so replaying the stored experiments resumes a
 * run exactly.
 *
 * Nothing here touches a device or the database. A study belongs to one thread at a time.
 */
#ifndef BQ_TUNER_RUN_STUDY_H
#define BQ_TUNER_RUN_STUDY_H

#include "tuner/base/memory.h"
#include "tuner/config/config.h"
#include "tuner/worker/compilers.h"

/* Times within this fraction count as equal, and a win over the default must be larger. */
#define BQ_TIE 0.007
/* What one more token range must save, as a fraction of the time multiplied by octaves. */
#define BQ_RANGE_COST 0.002
/* The same for one more kernel, which every cold start compiles. */
#define BQ_KERNEL_COST 0.01

#define BQ_MAX_FEATURES (BQ_MAX_AXES + 3)
#define BQ_HINTS_PER_POINT 2

typedef struct bq_timing bq_timing;

typedef struct bq_run_candidate {
    bq_plan plan;
    size_t family_rank; /* in the registry */
    uint64_t kernel_key;
    size_t kernel; /* a label shared by the plans that need the same kernels */
    size_t features[BQ_MAX_FEATURES], feature_count; /* for calibration */
    float *log_estimates;                            /* at every point, once asked for */
    bq_timing **timings;                             /* by ascending point */
    size_t timing_count;
    bool failed; /* at any count, which bars it from all of them */
    bool shortlisted;
    size_t wins; /* points that it has won */
} bq_run_candidate;

typedef struct bq_result {
    double median_us, spread, rel_error, default_us;
} bq_result;

struct bq_timing {
    bq_run_candidate *candidate;
    size_t point;
    double time_us; /* comparable with the others at its point; INFINITY if it declined */
    size_t samples;
    double residual; /* the logarithm of what calibration leaves unexplained */
    double least_us; /* of its medians, each as measured */
    bq_result full;  /* its median is 0 until that is tried, and NaN if it was declined */
};

typedef struct bq_hint {
    bq_plan plan;
    double distance; /* of the problem and device where it won; the plan has no family if unset */
} bq_hint;

/* A plan, and whether its calls start by dependent launch. */
typedef struct bq_way {
    bq_run_candidate *candidate;
    bool dependent;
} bq_way;

static inline bool bq_same_way(bq_way a, bq_way b)
{
    return a.candidate == b.candidate && a.dependent == b.dependent;
}

/* What a race in a sequence decided, as in bq_db_pick. It has no candidate if there was none. */
typedef struct bq_pick {
    bq_way way;
    double sequence_us, alone_us;
    int64_t trials, finished_work;
} bq_pick;

/* A token count. It stands for those down to the point before it. */
typedef struct bq_point {
    int64_t tokens;
    double octave, width;      /* the logarithm of the count, and the octaves that it stands for */
    double weight;             /* how much it matters, in octaves */
    bool listed;               /* by the workload */
    bool closed;               /* to timing: too large for the device, or outside the workload */
    bq_run_candidate *untuned; /* libbq's default, or the cost model's best where that is barred */
    bool default_failed;       /* so `untuned` is a substitute, with no claim to be the default */
    bool barren;               /* no plan is left as a substitute */
    bq_run_candidate *winner;  /* the default, or a plan confirmed to beat it; NULL if undecided */
    bq_result result;          /* of the experiment that it won */
    bool contested;            /* something may beat the winner, and has not raced it */
    bq_run_candidate *checked; /* the table's plan, when this count was picked to check the table */
    bool surprised;            /* a threshold was probed here, and the cost model had it wrong */
    bq_timing **timings;
    size_t timing_count;
    double offset;               /* log time_us less the calibrated prediction */
    bq_run_candidate *incumbent; /* the earlier table's plan, at a listed count; or NULL */
    bq_hint hints[BQ_HINTS_PER_POINT];
    bq_pick pick;
} bq_point;

/* Points `first` to `last`, inclusive, go to one plan. */
typedef struct bq_range {
    bq_run_candidate *candidate;
    size_t first, last;
    bool picked, dependent; /* in a sequence: see picks.h */
} bq_range;

typedef struct bq_ranges {
    bq_range *items;
    size_t count;
    bool over_cap;
} bq_ranges;

typedef struct bq_study {
    const bq_workload *workload;
    bq_site site;                   /* on an offline device: for estimates and legality */
    const struct bq_belief *belief; /* whose constants the site has; NULL for the shipped ones */
    bq_compilers *pool;
    int64_t problem_id;
    uint64_t order;   /* of summation, that all its plans have; 0 unless it is batch-invariant */
    size_t max_plans; /* 0 for no cap, which makes kernels free too */

    bq_point *points;
    size_t point_count;
    bq_run_candidate **candidates;
    size_t candidate_count;
    bq_numbering plans, kernels, features;
    size_t timing_count, experiment_count;
    size_t probes, surprises;

    struct bq_calibration *calibration;
    size_t calibrated_timings, shortlisted_timings; /* how many there were when each was done */
    bool searched;
    bq_ranges table;
    double *jitters; /* of each timing: how far apart its first two rounds were, as a logarithm */
    size_t jitter_count;
    double pace; /* how much longer experiments take than was first guessed */
} bq_study;

/* Ascending token counts. */
typedef struct bq_counts {
    int64_t *items;
    size_t count;
} bq_counts;

/* The grid also takes in the counts that `earlier` runs decided, so that its table keeps them. */
bq_study *bq_study_create(const bq_workload *workload, bq_counts earlier, const bq_site *site,
                          bq_compilers *pool);
void bq_study_destroy(bq_study *study);

/* Whether a problem is searched in this layout, beside its usual one. */
bool bq_layout_is_rival(const bq_layout *layout, const bq_caps *caps, const bq_problem *problem);
/* Whether the workload allows a family, and it reads the layout. */
bool bq_workload_can_use(const bq_workload *workload, const bq_layout *layout,
                         const bq_family *family);
bool bq_study_can_use(const bq_study *study, const bq_family *family);
/* Whether the workload allows a plan, and it has the study's order. */
bool bq_study_allows(const bq_study *study, const bq_plan *plan);
/* Whether any open point has a winner. */
bool bq_study_is_answered(const bq_study *study);

bq_subject bq_study_subject(const bq_study *study, size_t point);
/* The first point with at least so many tokens, or point_count. */
size_t bq_study_point_from(const bq_study *study, int64_t tokens);
/* The nearest point in a direction, 1 or -1, that has a winner; NULL if none has. */
const bq_point *bq_study_decided_beside(const bq_study *study, size_t point, int direction);
/* Roughly how long a call takes; 0 if nothing is known. */
double bq_study_call_us(const bq_study *study, size_t point);
/* Roughly how long it takes to time so many plans for so many rounds. */
double bq_study_experiment_s(const bq_study *study, size_t point, size_t plans, size_t rounds);

/* How much the ratio of two plans' times typically changes from round to round, as a fraction. */
double bq_study_noise(const bq_study *study);

/* Finds the plan's candidate or adds it. */
bq_run_candidate *bq_study_candidate(bq_study *study, const bq_plan *plan);
/* The features that a plan has before it is a candidate: its family, and each axis's value. */
size_t bq_study_axis_features(bq_study *study, const bq_plan *plan, size_t *features);
/* The fixed order that breaks ties, for qsort over pointers to candidates. */
int bq_candidate_order(const void *left, const void *right);
bq_timing *bq_candidate_timing(const bq_run_candidate *candidate, size_t point);
/* INFINITY if it failed, declined or was not timed there. */
double bq_candidate_time(const bq_run_candidate *candidate, size_t point);
/* The fastest at a point, confirmed or not; NULL if nothing works there. */
bq_run_candidate *bq_study_leader(const bq_study *study, size_t point);

/* Plans to be timed together. */
typedef struct bq_candidate_set {
    bq_run_candidate *items[BQ_MAX_RACED];
    size_t count;
} bq_candidate_set;

/* Ignores NULL, a plan that has failed or is there already, and any that does not fit. */
void bq_set_add(bq_candidate_set *set, bq_run_candidate *candidate);

typedef enum bq_experiment_kind {
    BQ_EXPERIMENT_DEFAULT, /* the lead is the default */
    BQ_EXPERIMENT_SCREEN,  /* new plans beside a known one */
    BQ_EXPERIMENT_CHECK,   /* the lead is the table's plan, at a count that was not tuned */
    BQ_EXPERIMENT_BISECT, /* the plans on either side of a threshold; the lead is expected to win */
    BQ_EXPERIMENT_RACE,   /* the lead won, and must now be confirmed */
    BQ_EXPERIMENT_FINAL,  /* the lead is the winner */
    BQ_EXPERIMENT_FULL,   /* one plan, timed as `bench` would */
} bq_experiment_kind;

typedef struct bq_experiment {
    bq_experiment_kind kind;
    size_t point;
    bq_candidate_set set;
    bq_measurement results[BQ_MAX_RACED];
} bq_experiment;

/* With no results yet, for free(). */
bq_experiment *bq_experiment_create(bq_experiment_kind kind, size_t point,
                                    const bq_candidate_set *set);
void bq_study_absorb(bq_study *study, const bq_experiment *experiment);
/* Marks a plan as failed, and takes away its points. */
void bq_study_bar(bq_study *study, bq_run_candidate *candidate);

#endif
