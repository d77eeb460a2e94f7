/*
 * Opening a file without harming it.
 *
 * SQLite repairs whatever it reads: it rolls a journal back and folds a log in. So ownership is
 * judged from the file's header, before any statement runs. The schema is created before the switch
 * to write-ahead logging, which keeps our mark in the file itself from its first byte on.
 *
 * With the log, a commit is one write() and no fsync. It survives the death of the process; a power
 * cut may lose the last few, and leaves the file sound.
 */
#include <ctype.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sql.h"

enum { USUAL_PATIENCE_MS = 10000 };

/* Escaping everything keeps a path a path, even one such as ":memory:" or "a?mode=ro". */
static void open_connection(bq_db *db, int flags, const char *options)
{
    sqlite3_str *text = sqlite3_str_new(NULL);
    sqlite3_str_appendall(text, db->path[0] == '/' ? "file:" : "file:./");
    for (const unsigned char *next = (const unsigned char *)db->path; *next; next++)
        sqlite3_str_appendf(text, isalnum(*next) ? "%c" : "%%%02x", *next);
    sqlite3_str_appendall(text, options);
    char *uri = bq_sql_allocated(db, sqlite3_str_finish(text));
    if (uri)
        bq_sql_check(db, sqlite3_open_v2(uri, &db->connection, flags | SQLITE_OPEN_URI, NULL));
    sqlite3_free(uri);
}

/*
 * A log beside the file belongs to a live or a killed run, and a read-only connection leaves it be.
 * With none, the file is complete. Reading it makes an empty log, which only a connection that may
 * write clears away again; where that cannot be made, the file is read without one.
 */
static void connect_to_read(bq_db *db)
{
    char path[PATH_MAX], log[PATH_MAX + 8];
    if (!realpath(db->path, path) || access(path, R_OK) != 0) {
        bq_sql_fail(db, BQ_DB_INPUT, "opening %s: %s", db->path, strerror(errno));
        return;
    }
    snprintf(log, sizeof log, "%s-wal", path);
    if (access(log, F_OK) == 0)
        open_connection(db, SQLITE_OPEN_READONLY, "");
    else if (access(path, W_OK) == 0 && access(dirname(path), W_OK) == 0)
        open_connection(db, SQLITE_OPEN_READWRITE, "");
    else
        open_connection(db, SQLITE_OPEN_READONLY, "?immutable=1");
}

/* SQLite settles for reading a file that it cannot write. */
static void connect_to_write(bq_db *db)
{
    open_connection(db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, "");
    if (db->status == BQ_DB_OK && sqlite3_db_readonly(db->connection, "main"))
        bq_sql_fail(db, BQ_DB_IO, "writing %s: %s", db->path, strerror(errno));
}

static void check_marks(bq_db *db, int64_t application_id, int64_t version)
{
    if (application_id != db->format->application_id || version < 1)
        bq_sql_fail(db, BQ_DB_INPUT, "%s is not a bqtune %s; it was left untouched", db->path,
                    db->format->noun);
    else if (version > db->format->version)
        bq_sql_fail(db, BQ_DB_INPUT,
                    "%s is from a newer bqtune: its format is version %lld, and this one reads up "
                    "to %d; it was left untouched",
                    db->path, (long long)version, db->format->version);
}

static int64_t big_endian(const unsigned char *bytes)
{
    return (int64_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
}

/* Reads through SQLite's own descriptor, since closing another would drop this process's locks. */
static void check_header(bq_db *db)
{
    enum { VERSION_OFFSET = 60, APPLICATION_OFFSET = 68 };
    static const char magic[] = "SQLite format 3";
    unsigned char header[100] = { 0 };
    sqlite3_file *file = NULL;
    sqlite3_file_control(db->connection, "main", SQLITE_FCNTL_FILE_POINTER, &file);
    int code = file->pMethods->xRead(file, header, sizeof header, 0);
    bq_sql_check(db, code == SQLITE_IOERR_SHORT_READ ? SQLITE_OK : code);
    bool sqlite = memcmp(header, magic, sizeof magic) == 0;
    check_marks(db, sqlite ? big_endian(header + APPLICATION_OFFSET) : 0,
                big_endian(header + VERSION_OFFSET));
}

/* 0 for an empty database. The log may hold a later version than the header did. */
static int read_version(bq_db *db)
{
    int64_t application_id = bq_sql_run(db, "PRAGMA application_id", NULL, 0);
    int64_t version = bq_sql_run(db, "PRAGMA user_version", NULL, 0);
    if (application_id || version || bq_sql_run(db, "SELECT 1 FROM sqlite_master", NULL, 0))
        check_marks(db, application_id, version);
    return (int)version;
}

/* The switch does not wait for a lock by itself, so two runs that start together take turns. */
static void use_log(bq_db *db)
{
    enum { PAUSE_MS = 5 };
    int code = SQLITE_BUSY;
    sqlite3_busy_timeout(db->connection, 0);
    for (int waited_ms = 0; code == SQLITE_BUSY && waited_ms <= db->patience_ms;) {
        code = sqlite3_exec(db->connection, "PRAGMA journal_mode = WAL", NULL, NULL, NULL);
        waited_ms += code == SQLITE_BUSY ? sqlite3_sleep(PAUSE_MS) : 0;
    }
    bq_sql_check(db, code);
    sqlite3_busy_timeout(db->connection, db->patience_ms);
    bq_sql_script(db, "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON");
}

static void migrate(bq_db *db, int from_version)
{
    if (from_version >= db->format->version)
        return;
    db->format->migrate(db, from_version);
    bq_sql_scriptf(db, "PRAGMA application_id = %d; PRAGMA user_version = %d",
                   db->format->application_id, db->format->version);
}

static void make_ready(bq_db *db, bq_db_mode mode)
{
    bool writing = mode != BQ_DB_READ;
    sqlite3_busy_timeout(db->connection, db->patience_ms);
    if (!writing)
        bq_sql_script(db, "PRAGMA query_only = ON");
    if (mode == BQ_DB_ALONE)
        bq_sql_script(db, "PRAGMA locking_mode = EXCLUSIVE");
    if (db->status != BQ_DB_OK)
        return;
    bq_sql_begin(db, writing ? BQ_SQL_WRITING : BQ_SQL_READING);
    int version = read_version(db);
    if (writing)
        migrate(db, version);
    else if (version == 0)
        bq_sql_fail(db, BQ_DB_INPUT, "%s is empty, and not yet a bqtune database", db->path);
    if (bq_sql_end(db) == BQ_DB_OK && writing)
        use_log(db);
}

static void open_file(bq_db *db, bq_db_mode mode)
{
    struct stat about;
    bool exists = stat(db->path, &about) == 0;
    if (sqlite3_libversion_number() < 3035000) /* the library need not be the build's */
        bq_sql_fail(db, BQ_DB_IO, "bqtune needs SQLite 3.35 or later, and this system has %s",
                    sqlite3_libversion());
    else if (exists && !S_ISREG(about.st_mode))
        bq_sql_fail(db, BQ_DB_INPUT, "%s is %s, not a bqtune database", db->path,
                    S_ISDIR(about.st_mode) ? "a folder" : "a special file");
    else
        bq_sql_claim_file(db, mode != BQ_DB_READ);
    if (db->status != BQ_DB_OK)
        return;
    if (mode == BQ_DB_READ)
        connect_to_read(db);
    else
        connect_to_write(db);
    if (db->status == BQ_DB_OK && exists && about.st_size > 0)
        check_header(db);
    if (db->status == BQ_DB_OK)
        make_ready(db, mode);
}

bq_db_status bq_db_open(const char *path, bq_db_mode mode, bq_db **db)
{
    return bq_sql_open(path, &bq_results_format, mode, db);
}

bq_db_status bq_sql_open(const char *path, const bq_sql_format *format, bq_db_mode mode, bq_db **db)
{
    *db = NULL;
    bq_db *own = bq_sql_allocated(NULL, calloc(1, sizeof *own));
    if (!own)
        return BQ_DB_MEMORY;
    own->format = format;
    own->patience_ms = USUAL_PATIENCE_MS;
    own->path = bq_sql_allocated(own, strdup(path));
    if (own->path)
        open_file(own, mode);
    bq_db_status status = own->status;
    if (status == BQ_DB_OK) {
        *db = own;
        return BQ_DB_OK;
    }
    char log[PATH_MAX + 8];
    struct stat about;
    snprintf(log, sizeof log, "%s-wal", path);
    if (own->connection && stat(log, &about) == 0 && about.st_size > 0)
        sqlite3_db_config(own->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    bq_db_close(own);
    return status;
}

void bq_db_close(bq_db *db)
{
    if (!db)
        return;
    for (size_t i = 0; i < BQ_SQL_STATEMENTS; i++)
        sqlite3_finalize(db->prepared[i].statement);
    sqlite3_close_v2(db->connection);
    bq_sql_release_file(db);
    free(db->path);
    free(db);
}

void bq_db_set_patience(bq_db *db, int milliseconds)
{
    db->patience_ms = milliseconds;
    sqlite3_busy_timeout(db->connection, milliseconds);
}
