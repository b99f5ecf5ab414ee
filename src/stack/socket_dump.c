/* Lists a stack's TCP connections in bounded steps, as Linux's sock_diag does. */
#include "stack/internal.h"

#define BUCKETS_AT_ONCE 4096 /* until the table is trimmed, most of them may be empty */

size_t stack_connection_count(const struct sheaf_stack *stack)
{
    return tcp_connections(stack->tcp)->count;
}

size_t stack_list_connections(const struct sheaf_stack *stack, uint32_t *cursor,
                              const struct sheaf_socket **sockets, size_t room)
{
    const struct table *table = tcp_connections(stack->tcp);
    size_t count = 0;
    for (unsigned visited = 0; visited < BUCKETS_AT_ONCE; visited++) {
        const size_t earlier = count;
        const struct table_node *node = table->buckets[*cursor & table->mask];
        for (; node && count < room; node = node->next) {
            if (!table_has_passed(*cursor, node))
                sockets[count++] = CONTAINER_OF(node, struct sheaf_socket, entry);
        }
        if (node && earlier > 0)
            return earlier;
        *cursor = table_next_bucket(table, *cursor);
        if (*cursor == 0)
            break;
    }
    return count;
}
