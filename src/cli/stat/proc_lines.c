#include "cli/stat/proc_lines.h"

#include <netinet/tcp.h>
#include <stdlib.h>

#include "base/util.h"
#include "config/address.h"

#define WORD_DIGITS 8

/* Counts from 0. Returns the end of the line if it has too few. */
static const char *field(const char *line, unsigned number)
{
    line += strspn(line, " \t");
    for (; number > 0; number--) {
        line += strcspn(line, " \t");
        line += strspn(line, " \t");
    }
    return line;
}

/* The address is printed as 32-bit words in this machine's byte order. */
static bool parse_endpoint(const char *text, struct sheaf_endpoint *endpoint)
{
    const size_t digits = strspn(text, "0123456789ABCDEF");
    if ((digits != WORD_DIGITS && digits != 4 * WORD_DIGITS) || text[digits] != ':')
        return false;
    *endpoint = (struct sheaf_endpoint){.address = family_any(FAMILY_IPV4),
                                        .port = (uint16_t)strtoul(text + digits + 1, NULL, 16)};
    uint8_t *bytes = endpoint->address.bytes + sizeof endpoint->address.bytes - digits / 2;
    for (size_t at = 0; at < digits; at += WORD_DIGITS) {
        char alone[WORD_DIGITS + 1] = "";
        const uint32_t word = (uint32_t)strtoul(memcpy(alone, text + at, WORD_DIGITS), NULL, 16);
        memcpy(bytes + at / 2, &word, sizeof word);
    }
    return true;
}

bool kernel_socket_parse(const char *line, struct kernel_socket *socket)
{
    socket->tcp_state = (unsigned)strtoul(field(line, 3), NULL, 16);
    socket->inode = strtoull(field(line, 9), NULL, 10);
    return parse_endpoint(field(line, 1), &socket->local) &&
           parse_endpoint(field(line, 2), &socket->remote);
}

const char *kernel_socket_state_name(const struct kernel_socket *socket)
{
    static const char *const names[] = {
        [TCP_ESTABLISHED] = "ESTABLISHED", [TCP_SYN_SENT] = "SYN-SENT",
        [TCP_SYN_RECV] = "SYN-RECEIVED",   [TCP_FIN_WAIT1] = "FIN-WAIT-1",
        [TCP_FIN_WAIT2] = "FIN-WAIT-2",    [TCP_CLOSE_WAIT] = "CLOSE-WAIT",
        [TCP_LAST_ACK] = "LAST-ACK",       [TCP_CLOSING] = "CLOSING",
    };
    const char *name = socket->tcp_state < ARRAY_LENGTH(names) ? names[socket->tcp_state] : NULL;
    return name ? name : "CLOSED";
}

/* As in "lock:\t1: OFDLCK ADVISORY  READ -1 00:08:4321 1002 1002". */
bool connection_state_parse(const char *line, enum connection_state *state)
{
    if (strncmp(line, "lock:", strlen("lock:")) != 0 ||
        strncmp(field(line, 2), "OFDLCK", strlen("OFDLCK")) != 0)
        return false;
    const uint64_t distance = strtoull(field(line, 7), NULL, 10) - CONNECTION_STATE_OFFSET;
    if (distance % 2 != 0 || distance / 2 >= CONNECTION_STATE_COUNT)
        return false;
    *state = (enum connection_state)(distance / 2);
    return true;
}
