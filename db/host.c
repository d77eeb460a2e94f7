/*
 * One host at a time. Those who open a logged database share its index through mapped memory, which
 * a network file system does not keep the same on two hosts, so a second host would damage it.
 *
 * Locks do cross hosts. So a process that has a file open holds a shared lock on a byte, far past
 * its end, that stands for its running kernel, and it starts only when no other such byte is held.
 * The lock ends with the process, however that ends.
 *
 * Closing any descriptor of a file drops SQLite's own locks on it. So a process has one claim on a
 * file, which outlasts all its connections.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sql.h"

struct bq_sql_claim {
    bq_sql_claim *next;
    dev_t device;
    ino_t inode;
    int file, users;
};

static pthread_mutex_t claims_lock = PTHREAD_MUTEX_INITIALIZER;
static bq_sql_claim *claims;

static off_t own_byte(void)
{
    char boot[64] = "";
    int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (file >= 0 && read(file, boot, sizeof boot - 1) < 0)
        boot[0] = '\0';
    if (file >= 0)
        close(file);
    return BQ_SQL_HOST_BYTES + 1 + (off_t)strtoul(boot, NULL, 16);
}

/* A length of 0 has no end. */
static bool is_held(int file, off_t start, off_t length)
{
    struct flock probe = { .l_type = F_WRLCK, .l_start = start, .l_len = length };
    return fcntl(file, F_OFD_GETLK, &probe) == 0 && probe.l_type != F_UNLCK;
}

/* Where there are no locks at all, SQLite says so. */
static bool try_to_claim(int file, off_t own)
{
    struct flock mark = { .l_type = F_RDLCK, .l_start = own, .l_len = 1 };
    fcntl(file, F_OFD_SETLK, &mark);
    if (!is_held(file, BQ_SQL_HOST_BYTES, own - BQ_SQL_HOST_BYTES) && !is_held(file, own + 1, 0))
        return true;
    mark.l_type = F_UNLCK;
    fcntl(file, F_OFD_SETLK, &mark);
    return false;
}

/* Hosts pause for different times, so two that come together do not keep meeting. */
static bool await_turn(bq_db *db, int file)
{
    off_t own = own_byte();
    for (int waited_ms = 0; waited_ms <= db->patience_ms;) {
        if (try_to_claim(file, own))
            return true;
        waited_ms += sqlite3_sleep(20 + (int)(own % 64));
    }
    bq_sql_fail(db, BQ_DB_IO,
                "%s is open on another host, and was left untouched; wait for that to end, or give "
                "each host a database and join them with `bqtune merge`",
                db->path);
    return false;
}

static bq_sql_claim *find_claim(const char *path)
{
    struct stat about;
    bq_sql_claim *claim = stat(path, &about) == 0 ? claims : NULL;
    while (claim && (claim->device != about.st_dev || claim->inode != about.st_ino))
        claim = claim->next;
    return claim;
}

/* A file that cannot be opened is left for SQLite to explain. */
static bq_sql_claim *make_claim(bq_db *db, bool create)
{
    struct stat about;
    int file = open(db->path, O_RDONLY | O_CLOEXEC | (create ? O_CREAT : 0), 0644);
    if (file < 0)
        return NULL;
    bq_sql_claim *claim = fstat(file, &about) == 0 && await_turn(db, file)
                              ? bq_sql_allocated(db, malloc(sizeof *claim))
                              : NULL;
    if (!claim) {
        close(file);
        return NULL;
    }
    *claim = (bq_sql_claim){ claims, about.st_dev, about.st_ino, file, 0 };
    return claims = claim;
}

void bq_sql_claim_file(bq_db *db, bool create)
{
    pthread_mutex_lock(&claims_lock);
    db->claim = find_claim(db->path);
    if (!db->claim)
        db->claim = make_claim(db, create);
    if (db->claim)
        db->claim->users++;
    pthread_mutex_unlock(&claims_lock);
}

void bq_sql_release_file(bq_db *db)
{
    pthread_mutex_lock(&claims_lock);
    if (db->claim && --db->claim->users == 0) {
        bq_sql_claim **link = &claims;
        while (*link != db->claim)
            link = &(*link)->next;
        *link = db->claim->next;
        close(db->claim->file);
        free(db->claim);
    }
    pthread_mutex_unlock(&claims_lock);
}
