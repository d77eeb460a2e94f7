/* The sockets are opened here and not by libmicrohttpd, so that each failure has its own words. */
#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "tuner/base/cli.h"
#include "tuner/base/text.h"
#include "tuner/daemon/http.h"

enum { MOST_TOKEN_BYTES = 4096 };

/* On Linux, a socket's file takes the mode that the socket has when it is bound. */
static bq_status listen_at(const struct sockaddr *address, socklen_t bytes, const char *name,
                           int *file)
{
    const int yes = 1;
    *file = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*file >= 0 && (address->sa_family != AF_UNIX || fchmod(*file, 0600) == 0) &&
        setsockopt(*file, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0 &&
        bind(*file, address, bytes) == 0 && listen(*file, SOMAXCONN) == 0)
        return BQ_OK;
    bq_status status = bq_fail(BQ_ERR_IO, "listening on %s: %s", name, strerror(errno));
    close(*file);
    return status;
}

static bool is_abandoned(const struct sockaddr_un *address)
{
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool refused = connect(probe, (const struct sockaddr *)address, sizeof *address) != 0 &&
                   errno == ECONNREFUSED;
    close(probe);
    return refused;
}

bq_status bq_socket_open_local(const char *path, int *file)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    if (strlen(path) >= sizeof address.sun_path)
        return bq_fail(BQ_ERR_INPUT,
                       "%s is too long for a socket; give a --socket of up to %zu bytes", path,
                       sizeof address.sun_path - 1);
    memcpy(address.sun_path, path, strlen(path));
    struct stat old;
    bool exists = lstat(path, &old) == 0;
    if (exists && !S_ISSOCK(old.st_mode))
        return bq_fail(BQ_ERR_INPUT, "%s exists and is not a socket; it was left untouched", path);
    if (exists && is_abandoned(&address))
        unlink(path);
    return listen_at((const struct sockaddr *)&address, sizeof address, path, file);
}

static bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 ==
               IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

static bq_status resolve(const char *address, struct addrinfo **found)
{
    const char *colon = strrchr(address, ':');
    int64_t port = 0;
    if (!colon || colon == address)
        return bq_fail(BQ_ERR_INPUT, "--listen is \"%s\"; expected HOST:PORT, as 127.0.0.1:8470",
                       address);
    BQ_TRY(bq_cli_integer("the port of --listen", colon + 1, 0, UINT16_MAX, &port));
    int brackets = address[0] == '[' && colon[-1] == ']';
    char *host = bq_text("%.*s", (int)(colon - address) - 2 * brackets, address + brackets);
    int error =
        getaddrinfo(host, colon + 1, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, found);
    free(host);
    return error ? bq_fail(BQ_ERR_INPUT, "--listen %s: %s", address, gai_strerror(error)) : BQ_OK;
}

/* With the port that was given in place of 0. */
static char *url_of(int file, bool secure)
{
    struct sockaddr_storage bound = { 0 };
    socklen_t bytes = sizeof bound;
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    getsockname(file, (struct sockaddr *)&bound, &bytes);
    getnameinfo((struct sockaddr *)&bound, bytes, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    return bq_text(strchr(host, ':') ? "%s://[%s]:%s" : "%s://%s:%s", secure ? "https" : "http",
                   host, port);
}

bq_status bq_socket_open_tcp(const char *address, bool secure, int *file, char **url)
{
    struct addrinfo *found = NULL;
    bq_status status = resolve(address, &found);
    if (!found)
        return status;
    if (secure || is_loopback(found->ai_addr))
        status = listen_at(found->ai_addr, found->ai_addrlen, address, file);
    else
        status = bq_fail(BQ_ERR_INPUT,
                         "%s is not on loopback, so it needs --tls-cert and --tls-key", address);
    freeaddrinfo(found);
    if (status == BQ_OK)
        *url = url_of(*file, secure);
    return status;
}

/* A token is ASCII, so dropping the mark and the zero bytes also reads UTF-16. */
static void tidy(char *text, size_t bytes)
{
    size_t used = 0;
    for (size_t i = strspn(text, "\xef\xbb\xbf\xfe\xff"); i < bytes; i++)
        if (text[i] && (used || !strchr(" \t\r\n", text[i])))
            text[used++] = text[i];
    while (used && strchr(" \t\r\n", text[used - 1]))
        used--;
    text[used] = '\0';
}

bq_status bq_token_read(const char *path, char **token)
{
    size_t bytes = 0;
    BQ_TRY(bq_text_read(path, MOST_TOKEN_BYTES, token, &bytes));
    tidy(*token, bytes);
    const char *next = *token;
    while (*next > ' ' && *next <= '~')
        next++;
    if (*next || next == *token)
        return bq_fail(BQ_ERR_INPUT,
                       "%s holds no token; expected one word of ASCII, as `openssl rand -hex 32` "
                       "prints",
                       path);
    return BQ_OK;
}
