#include "stat/client.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "os/clock.h"

#define TIMEOUT_SECONDS 10

bool stat_list_append(struct stat_list *list, const void *item, size_t size)
{
    const size_t used = list->count * size;
    if (list->room - used < size) {
        const size_t room = 2 * list->room + size;
        void *larger = realloc(list->items, room);
        if (!larger)
            return false;
        *list = (struct stat_list){larger, list->count, room};
    }
    memcpy((char *)list->items + used, item, size);
    list->count++;
    return true;
}

bool stat_is_readable_by(int fd, uint64_t deadline)
{
    struct pollfd polled = {.fd = fd, .events = POLLIN};
    int ready = 0;
    do {
        const uint64_t now = sheaf_now();
        const struct timespec wait = timespec_of(deadline - MIN(now, deadline));
        ready = ppoll(&polled, 1, &wait, NULL);
    } while (ready < 0 && errno == EINTR);
    return ready > 0;
}

static bool refuse_version(struct stat_client *client)
{
    return fail_with(&client->error,
                     "process %d is another version of Sheaf; use its program, /proc/%d/exe",
                     client->pid, client->pid);
}

/* Returns the whole length of the next message, or 0 on failure. */
static size_t receive(struct stat_client *client, void *message, size_t size)
{
    if (!stat_is_readable_by(client->fd, sheaf_now() + TIMEOUT_SECONDS * SECOND)) {
        fail_with(&client->error,
                  "process %d did not answer in %d s; check whether it is stopped, or out of "
                  "descriptors",
                  client->pid, TIMEOUT_SECONDS);
        return 0;
    }
    const ssize_t length = recv(client->fd, message, size, MSG_TRUNC);
    client->ended = length <= 0;
    return client->ended ? 0 : (size_t)length;
}

bool stat_client_open(struct stat_client *client, pid_t pid)
{
    *client = (struct stat_client){.pid = pid};
    client->fd = stat_connect(pid, &client->error);
    struct stat_hello hello = {0};
    if (client->fd < 0 || receive(client, &hello, sizeof hello) == 0)
        return false;
    if (hello.version != STAT_VERSION)
        return refuse_version(client);
    if (hello.status == STAT_FULL)
        return fail_with(&client->error, "process %d has its limit of %d readers; stop one of them",
                         pid, STAT_READERS_MAX);
    return hello.status == STAT_ACCEPTED ||
           fail_with(&client->error,
                     "process %d cannot tell you from other users; start it in a user namespace "
                     "that maps you to a user other than nobody",
                     pid);
}

void stat_client_close(struct stat_client *client)
{
    if (client->fd >= 0)
        close(client->fd);
}

bool stat_client_sleep(struct stat_client *client, uint64_t deadline)
{
    client->ended = stat_is_readable_by(client->fd, deadline);
    return !client->ended;
}

/* Sets `size` to that of the records in the answer, which are whole ones of `record_size`. */
static bool request_page(struct stat_client *client, const struct stat_request *request,
                         struct stat_answer *answer, size_t record_size, size_t *size)
{
    /* If this fails, the process has closed its end, which the next call finds. */
    (void)send(client->fd, request, sizeof *request, MSG_NOSIGNAL);
    const size_t length = receive(client, answer, sizeof *answer);
    if (length == 0)
        return false;
    *size = length - STAT_ANSWER_HEAD;
    return (length >= STAT_ANSWER_HEAD && length <= sizeof *answer && *size % record_size == 0) ||
           refuse_version(client);
}

static void clean(char *text, size_t size)
{
    text[size - 1] = '\0';
    make_printable(text);
}

bool stat_client_totals(struct stat_client *client, struct stat_totals *totals)
{
    struct stat_answer answer = {0};
    size_t size = 0;
    if (!request_page(client, &(struct stat_request){.subject = STAT_TOTALS}, &answer,
                      sizeof *totals, &size))
        return false;
    *totals = answer.totals;
    for (size_t i = 0; i < STAT_COUNTERS_MAX; i++)
        clean(totals->counters[i].name, sizeof totals->counters[i].name);
    return true;
}

static bool fetch(struct stat_client *client, enum stat_subject subject, size_t record_size,
                  struct stat_list *list)
{
    struct stat_request request = {.subject = subject};
    struct stat_answer answer;
    list->count = 0;
    do {
        size_t size = 0;
        if (!request_page(client, &request, &answer, record_size, &size))
            return false;
        for (size_t at = 0; at < size; at += record_size) {
            if (!stat_list_append(list, (char *)&answer + STAT_ANSWER_HEAD + at, record_size))
                return fail_with(&client->error, "no memory for a list of %zu", list->count);
        }
        request.from = answer.next;
    } while (request.from.stack != 0);
    return true;
}

bool stat_client_links(struct stat_client *client, struct stat_list *list)
{
    if (!fetch(client, STAT_LINKS, sizeof(struct stat_link), list))
        return false;
    struct stat_link *links = list->items;
    for (size_t i = 0; i < list->count; i++)
        clean(links[i].name, sizeof links[i].name);
    return true;
}

static int compare_endpoints(const struct sheaf_endpoint *a, const struct sheaf_endpoint *b)
{
    const int order = memcmp(a->address.bytes, b->address.bytes, sizeof a->address.bytes);
    return order ? order : a->port - b->port;
}

static int compare_connections(const void *first, const void *second)
{
    const struct stat_connection *a = first;
    const struct stat_connection *b = second;
    if (a->stack != b->stack)
        return a->stack < b->stack ? -1 : 1;
    const int order = compare_endpoints(&a->local, &b->local);
    return order ? order : compare_endpoints(&a->remote, &b->remote);
}

bool stat_client_connections(struct stat_client *client, struct stat_list *list)
{
    if (!fetch(client, STAT_CONNECTIONS, sizeof(struct stat_connection), list))
        return false;
    struct stat_connection *connections = list->items;
    for (size_t i = 0; i < list->count; i++)
        clean(connections[i].state, sizeof connections[i].state);
    if (list->count > 0)
        qsort(connections, list->count, sizeof *connections, compare_connections);
    return true;
}
