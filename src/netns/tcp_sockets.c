/* Reads the kernel's listings of TCP sockets. */
#include "netns/tcp_sockets.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

#define BLOCK_SIZE (16 * KIB)
#define CAPACITY_MIN 64

#define CLOSING_STATES (1U << TCP_FIN_WAIT1 | 1U << TCP_CLOSING | 1U << TCP_LAST_ACK)
#define OPEN_STATES (1U << TCP_ESTABLISHED | 1U << TCP_CLOSE_WAIT)

void socket_table_open(struct descriptors *descriptors)
{
    static const char *const paths[] = {"/proc/self/net/tcp", "/proc/self/net/tcp6"};
    for (size_t i = 0; i < ARRAY_LENGTH(paths); i++) {
        const int fd = open(paths[i], O_RDONLY | O_CLOEXEC);
        if (fd >= 0)
            descriptors->fds[descriptors->count++] = fd;
    }
}

static uint64_t key_of(const struct socket_entry *entry)
{
    return (uint64_t)entry->is_closing << 32 | (uint64_t)entry->local_port << 16 |
           entry->remote_port;
}

static int compare(const void *one, const void *other)
{
    return (key_of(one) > key_of(other)) - (key_of(one) < key_of(other));
}

/* Such as "0: 6402000A:9C40 016433C6:0050 04 00010001:00000000 ...". The heading has no colon. */
static bool parse(char *line, struct socket_entry *entry)
{
    char *at = strchr(line, ':');
    if (!at || !(at = strchr(at + 1, ':')))
        return false;
    entry->local_port = (uint16_t)strtoul(at + 1, &at, 16);
    if (!(at = strchr(at, ':')))
        return false;
    entry->remote_port = (uint16_t)strtoul(at + 1, &at, 16);
    const unsigned state = 1U << strtoul(at, &at, 16) % 32;
    entry->unacknowledged = (uint32_t)strtoul(at, NULL, 16);
    entry->is_closing = state & CLOSING_STATES;
    return state & (CLOSING_STATES | OPEN_STATES);
}

static void add(struct socket_table *table, const struct socket_entry *entry)
{
    if (table->count == table->capacity) {
        const size_t capacity = MAX(2 * table->capacity, CAPACITY_MIN);
        struct socket_entry *entries = reallocarray(table->entries, capacity, sizeof *entries);
        if (!entries)
            return;
        table->entries = entries;
        table->capacity = capacity;
    }
    table->entries[table->count++] = *entry;
}

void socket_table_read(struct socket_table *table, int listing)
{
    char block[BLOCK_SIZE];
    size_t length = 0;
    lseek(listing, 0, SEEK_SET);
    for (ssize_t more; (more = read(listing, block + length, sizeof block - length)) > 0;) {
        char *line = block;
        const char *limit = block + length + more;
        for (char *end; (end = memchr(line, '\n', (size_t)(limit - line))); line = end + 1) {
            struct socket_entry entry;
            *end = '\0';
            if (parse(line, &entry))
                add(table, &entry);
        }
        length = (size_t)(limit - line);
        memmove(block, line, length);
    }
    if (table->count)
        qsort(table->entries, table->count, sizeof *table->entries, compare);
}

const struct socket_entry *socket_table_find(const struct socket_table *table,
                                             const struct socket_entry *like)
{
    return table->count ? bsearch(like, table->entries, table->count, sizeof *like, compare) : NULL;
}

void socket_table_free(struct socket_table *table)
{
    free(table->entries);
    *table = (struct socket_table){0};
}
