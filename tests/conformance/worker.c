/* A worker process. The first plans the jobs and compiles their kernels; all of them run jobs. */
#include <pthread.h>
#include <unistd.h>

#include "conformance.h"

enum { MOST_THREADS = 128, MOST_LAYOUTS = 16 };

const bq_device *device;
_Thread_local struct trial trial;

/* What the jobs of a batch share: the trial's data, and these. */
static _Thread_local struct {
    const job *first;
    const void *mark; /* of what is held for it */
    bq_weight *packed[MOST_LAYOUTS];
} batch;

static void open_batch(const job *work)
{
    if (batch.first != work->batch) {
        release_scratch(batch.mark = NULL);
        memset(&batch, 0, sizeof batch);
        random_state = work->seed;
        trial.whole = (bq_args){ 0 };
        if (work->example.shape)
            draw_plain_data(&work->example);
        else
            trial.weights = random_layer(work->example.problem);
        if (work->example.prepare)
            work->example.prepare(&trial.weights);
        open_answers();
        batch.first = work->batch;
        batch.mark = scratch_mark();
    }
    if (work->group < GROUP_DISPATCH)
        return;
    size_t layout = 0;
    while (layout + 1 < MOST_LAYOUTS && bq_layout_at(layout) != work->layout)
        layout++;
    if (!batch.packed[layout] || layout + 1 == MOST_LAYOUTS)
        batch.packed[layout] = pack_layer(&trial.weights, work->layout);
    trial.weight = batch.packed[layout];
    batch.mark = scratch_mark();
}

void bind_trial(void)
{
    const job *work = trial.work;
    const example *self = &work->example;
    announce(20, "binding");
    trial.op = bind_weight(
        &trial.weights, trial.weight, work->plan.family ? &work->plan : NULL,
        &BQ_INIT(bq_op_options, .max_tokens = self->max_tokens ? self->max_tokens : self->tokens,
                 .dependent_launch = self->dependent, .ignore_tables = true));
}

call draw_call(const scenario *row)
{
    const example *self = &trial.work->example;
    bq_args args = self->shape ? trial.whole : row->given;
    args.tokens = row->given.tokens ? row->given.tokens : self->tokens;
    args.tokens = args.tokens == NO_TOKENS ? 0 : args.tokens;
    args = complete_args(&trial.weights, args);
    if (self->change)
        self->change(&args);
    for (size_t i = 0; i < BQ_COUNT(row->changes) && row->changes[i]; i++)
        row->changes[i](&args);
    prequantize(&args);
    return (call){ args, row->place, .garbage = 0xff, .tally = trial.tallies };
}

/* Each job of a batch draws the same calls, and so shares their answers. */
static void run_script(job *work)
{
    const example *self = &work->example;
    for (const scenario *row = self->script; row->name; row++) {
        trial.scenario = row->name;
        announce(20, "drawing");
        if ((row->operand && !bq_takes(&self->problem, row->operand)) ||
            (row->applies && !row->applies()))
            continue;
        const void *mark = scratch_mark();

        random_state = work->seed + 1 + (uint64_t)(row - self->script);
        call spec = draw_call(row);
        if (row->run)
            row->run(&spec);
        else if ((row - self->script + (work - board->jobs)) % 3 == 0)
            twice(&spec);
        else
            checked_call(&spec);
        finish();
        release_scratch(mark);
    }
    trial.scenario = "all calls";
    announce(4, "together");
    for (size_t i = 0; i < BQ_COUNT(trial.tallies); i++)
        check_error(&trial.tallies[i]);
    if (self->declines == NOT_EVERY_CALL && !work->accepted)
        give_up("it declined them all");
    if (self->declines == NO_CALL && !self->strict && !self->each_call &&
        trial.tallies->outputs < LEAST_OUTPUTS)
        give_up("they have too few outputs to be judged");
}

/* Returns whether it passed. A rehearsal only binds, unless it has nothing to bind. */
static bool attempt(job *work, bool rehearsing)
{
    failure = (struct failure){ .caught = true };
    trial.work = work;
    trial.scenario = "before any call,";
    memset(trial.tallies, 0, sizeof trial.tallies);
    if (setjmp(failure.exit))
        return false;
    announce(20, "packing");
    open_batch(work);
    if (work->group >= GROUP_DISPATCH)
        bind_trial();
    if (!rehearsing || work->group < GROUP_DISPATCH)
        run_script(work);
    failure.caught = false;
    return true;
}

static void open_stream(void)
{
    if (device->driver->stream_create(device, &own_stream) != BQ_OK) {
        print_failure("creating a stream", bq_last_error());
        _exit(EXIT_RESTART);
    }
}

static void close_stream(void)
{
    free_scratch(NULL);
    device->driver->stream_destroy(device, own_stream);
    batch.first = trial.work = NULL;
}

static bool claim(atomic_int *batch_owner, int owner)
{
    int nobody = 0;
    return atomic_compare_exchange_strong(batch_owner, &nobody, owner) || nobody == owner;
}

/*
 * Families, layouts and hooks compile what they like when they are used, so a rehearsal is the only
 * way to have that done in parallel. What goes wrong in it is left for the job to report.
 */
static void *rehearse_some(void *counter)
{
    static atomic_int threads;
    int owner = ++threads;
    own_seat = &(seat){ 0 };
    open_stream();
    FOR_EACH_JOB (work) {
        if (!claim(&work->batch->rehearser, owner))
            continue;
        job copy = *work;
        if (work->rehearsed)
            attempt(&copy, true);
        device->driver->synchronize(device, own_stream);
        release_scratch(batch.mark);
        board->seats->deadline_s = now_s() + 30.0 * board->timeout_s;
        print_progress("compiled for", ++*(atomic_int *)counter, board->job_count);
    }
    close_stream();
    own_seat = NULL;
    return NULL;
}

/* There are more threads than processors, since many just wait for a kernel that they share. */
static void compile_all(int processors)
{
    pthread_t threads[MOST_THREADS];
    atomic_int done = 0;
    int started = 0;
    announce(30, "compiling");
    while (started < 2 * processors && started < MOST_THREADS &&
           pthread_create(&threads[started], NULL, rehearse_some, &done) == 0)
        started++;
    while (started)
        pthread_join(threads[--started], NULL);
    if (device->driver->synchronize(device, NULL) != BQ_OK) {
        print_failure("compiling", bq_last_error());
        _exit(EXIT_RESTART);
    }
}

static void run_job(job *work)
{
    work->started = true;
    own_seat->work = work;
    if (!attempt(work, false)) {
        work->failed = true;
        print_failure(own_seat->doing, failure.text);
        /* A kernel that does not compile is as slow as a crash, and as sure to happen again. */
        board->fault_points[work->group] += failure.status == BQ_ERR_COMPILE;
        if (device->driver->synchronize(device, own_stream) != BQ_OK)
            _exit(EXIT_RESTART);
    }
    release_scratch(batch.mark);
    own_seat->work = NULL;
}

static void run_jobs(int owner)
{
    open_stream();
    FOR_EACH_JOB (work) {
        if (!claim(&work->batch->owner, owner) || work->finished)
            continue;
        const shape *size = work->example.shape;
        bool too_large = size && (size->role == ROLE_LARGE || size->role == ROLE_VAST) &&
                         !board->small_shapes && !hooks_usable();
        if (!too_large && board->fault_points[work->group] < chosen.faults)
            run_job(work);
        finish_job(work);
    }
    trial.work = NULL;
    announce(4, "closing the device");
    release_far_memory();
    close_stream();
}

static int plan_and_compile(void)
{
    cpu_set_t allowed;
    int processors = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    double room = (double)device->caps.memory_bytes / (1.5 * FAR_BYTES);
    int workers = (int)fmax(1, fmin(fmin(processors / 3.0, room), MOST_WORKERS));
    board->workers = chosen.one_process ? 1 : chosen.workers ? chosen.workers : workers;
    board->timeout_s = chosen.timeout_s ? chosen.timeout_s : is_card() ? 4 : 60;
    board->small_shapes = chosen.small || !device->driver->reference;
    memcpy(board->backend, device->caps.backend, sizeof board->backend);
    failure.caught = true;
    if (setjmp(failure.exit)) {
        print_failure("planning", failure.text);
        return EXIT_USAGE;
    }
    announce(60, "planning");
    plan_jobs();
    failure.caught = false;
    printf("%s (%s): %d jobs for %d workers, %d kernels for plain problems\n", device->caps.name,
           device->caps.target, board->job_count, board->workers, board->kernel_count);
    FOR_EACH_JOB (work) {
        describe_job(work, own_seat->doing);
        if (chosen.list)
            printf("%s%s\n", own_seat->doing,
                   work->example.script == thorough_script ? " thoroughly" : "");
    }
    if (chosen.list)
        return EXIT_SUCCESS;
    board->stage = STAGE_COMPILING;
    if (device->driver->compile)
        compile_all(processors);
    board->compiled_at_s = now_s();
    board->stage = STAGE_RUNNING;
    return EXIT_SUCCESS;
}

int work_in_seat(int index)
{
    own_seat = &board->seats[index];
    snprintf(own_seat->doing, TEXT_BYTES, "opening %s", chosen.device);
    bq_status opened = bq_context_create(chosen.device, &context);
    if (opened != BQ_OK) { /* a device may take one process only, and then the first does it all */
        bool absent = opened == BQ_ERR_NO_DEVICE && board->stage == STAGE_PLANNING;
        printf("%s: %s\n", absent ? "skipped" : index ? "note" : "FAIL", bq_last_error());
        return absent ? EXIT_SKIP : index ? EXIT_SUCCESS : EXIT_USAGE;
    }
    device = bq_context_device(context);
    int status = board->stage == STAGE_PLANNING ? plan_and_compile() : EXIT_SUCCESS;
    if (board->stage == STAGE_RUNNING)
        run_jobs(index + 1);
    free_scratch(NULL);
    bq_context_destroy(context);
    return status;
}
