/*
 * A client binds its socket to a random name, which nobody else can have meanwhile. The server
 * signs that name first, so a client tells an impostor nothing, and then the client signs it.
 */
#include "preload/shared/rendezvous.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/siphash.h"
#include "os/entropy.h"
#include "os/internal_fd.h"
#include "preload/launch/settings.h"
#include "preload/libc.h"

#define BACKLOG 4096
/* With more handshakes than this at once the oldest is dropped, and its process tries again. */
#define HANDSHAKES_MAX 32

struct handshake {
    struct poller_watch watch;
    bool is_open;
    bool is_proved;
    uint64_t client; /* a digest of its name */
};

static struct {
    int fd;
    struct poller *poller;
    struct poller_watch watch;
    struct handshake handshakes[HANDSHAKES_MAX];
    size_t next;
} server = {.fd = -1};

static void (*on_proof)(void);

uint64_t rendezvous_sign(enum signed_thing thing, uint64_t value)
{
    const struct hash_key key = {{settings_get()->secret[0], settings_get()->secret[1]}};
    return hash_words(&key, (const uint64_t[]){thing, value}, 2);
}

static struct sockaddr_un name_of(uint64_t number)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "sheaf-exec/%016" PRIx64, number);
    return name;
}

static uint64_t digest_of(const struct sockaddr_un *name)
{
    uint64_t words[(sizeof *name + sizeof(uint64_t) - 1) / sizeof(uint64_t)] = {0};
    memcpy(words, name->sun_path, sizeof name->sun_path);
    const struct hash_key key = {{settings_get()->secret[1], settings_get()->secret[0]}};
    return hash_words(&key, words, ARRAY_LENGTH(words));
}

static void send_word(int fd, uint64_t word)
{
    REAL(send)(fd, &word, sizeof word, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static int receive_word(int fd, uint64_t *word, int flags)
{
    ssize_t length = 0;
    while ((length = REAL(recv)(fd, word, sizeof *word, flags)) < 0 && errno == EINTR)
        continue;
    return length == sizeof *word ? 0 : -EAGAIN;
}

static int prove(int fd)
{
    uint64_t word = 0;
    int error = entropy_fill(&word, sizeof word);
    const struct sockaddr_un own = name_of(word);
    const struct sockaddr_un theirs = name_of(rendezvous_sign(SIGNED_NAME, 0));
    if (error || REAL(bind)(fd, (const struct sockaddr *)&own, sizeof own) < 0 ||
        REAL(connect)(fd, (const struct sockaddr *)&theirs, sizeof theirs) < 0)
        return error ? error : errno == EINTR ? -EAGAIN : -errno;
    if ((error = receive_word(fd, &word, 0)))
        return error;
    if (word != rendezvous_sign(SIGNED_BY_SERVER, digest_of(&own)))
        return -EACCES;
    send_word(fd, rendezvous_sign(SIGNED_BY_CLIENT, digest_of(&own)));
    return (error = receive_word(fd, &word, 0)) ? error : -(int)(word & UINT8_MAX);
}

int rendezvous_connect(void)
{
    const int fd = REAL(socket)(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    const int error = fd < 0 ? -errno : prove(fd);
    if (error && fd >= 0)
        REAL(close)(fd);
    return error ? error : fd;
}

bool rendezvous_is_claimed(void)
{
    const struct sockaddr_un name = name_of(rendezvous_sign(SIGNED_NAME, 0));
    const int fd = REAL(socket)(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    const bool is_free = fd >= 0 &&
                         REAL(connect)(fd, (const struct sockaddr *)&name, sizeof name) < 0 &&
                         errno == ECONNREFUSED;
    if (fd >= 0)
        REAL(close)(fd);
    return !is_free;
}

/* ---- The server ---- */

static int take(struct handshake *handshake)
{
    const int fd = handshake->watch.fd;
    poller_remove(server.poller, &handshake->watch);
    *handshake = (struct handshake){0};
    return fd;
}

static void on_answer(struct poller_watch *watch, unsigned events)
{
    (void)events;
    struct handshake *handshake = CONTAINER_OF(watch, struct handshake, watch);
    uint64_t word = 0;
    if (receive_word(watch->fd, &word, MSG_DONTWAIT) < 0 ||
        word != rendezvous_sign(SIGNED_BY_CLIENT, handshake->client)) {
        close(take(handshake));
        return;
    }
    poller_remove(server.poller, watch);
    handshake->is_proved = true;
    if (on_proof)
        on_proof();
}

static void on_connection(struct poller_watch *watch, unsigned events)
{
    (void)events;
    struct sockaddr_un name = {0};
    const int fd = internal_fd(REAL(accept4)(watch->fd, (struct sockaddr *)&name,
                                             &(socklen_t){sizeof name}, SOCK_CLOEXEC));
    if (fd < 0)
        return;
    /* The watch is edge-triggered, lest a lack of descriptors keep the loop busy. This rearms it.
     */
    poller_remove(server.poller, watch);
    poller_set(server.poller, watch, server.fd, POLLER_READABLE | POLLER_EDGE);
    struct handshake *handshake = &server.handshakes[server.next++ % HANDSHAKES_MAX];
    if (handshake->is_open)
        close(take(handshake));
    *handshake = (struct handshake){
        {.ready = on_answer, .fd = fd}, .is_open = true, .client = digest_of(&name)};
    if (poller_set(server.poller, &handshake->watch, fd, POLLER_READABLE) < 0)
        close(take(handshake));
    else
        send_word(fd, rendezvous_sign(SIGNED_BY_SERVER, handshake->client));
}

int rendezvous_claim(void)
{
    const struct sockaddr_un name = name_of(rendezvous_sign(SIGNED_NAME, 0));
    rendezvous_forget();
    const int fd =
        internal_fd(REAL(socket)(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (fd < 0)
        return -errno;
    if (REAL(bind)(fd, (const struct sockaddr *)&name, sizeof name) == 0 &&
        REAL(listen)(fd, BACKLOG) == 0) {
        server.fd = fd;
        return 0;
    }
    const int error = -errno;
    close(fd);
    return error;
}

int rendezvous_serve(struct sheaf_loop *loop)
{
    server.poller = loop->poller;
    server.watch.ready = on_connection;
    return poller_set(server.poller, &server.watch, server.fd, POLLER_READABLE | POLLER_EDGE);
}

void rendezvous_set_handler(void (*handler)(void))
{
    on_proof = handler;
}

static struct handshake *first_proved(void)
{
    for (size_t i = 0; i < HANDSHAKES_MAX; i++) {
        if (server.handshakes[i].is_proved)
            return &server.handshakes[i];
    }
    return NULL;
}

bool rendezvous_has_waiting(void)
{
    return first_proved() != NULL;
}

int rendezvous_accept(void)
{
    return first_proved() ? take(first_proved()) : -EAGAIN;
}

void rendezvous_answer(int fd, int error)
{
    /* A fork that fails with EAGAIN must not look like a reason to try again. */
    send_word(fd, (uint64_t)(error == -EAGAIN ? ENOMEM : -error));
}

int rendezvous_detach(void)
{
    const int fd = server.fd;
    poller_remove(server.poller, &server.watch);
    for (size_t i = 0; i < HANDSHAKES_MAX; i++) {
        if (server.handshakes[i].is_open)
            close(take(&server.handshakes[i]));
    }
    rendezvous_forget();
    return fd;
}

void rendezvous_forget(void)
{
    memset(&server, 0, sizeof server);
    server.fd = -1;
}
