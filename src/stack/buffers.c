/* Implements sheaf_buffer_new(): memory for the application that a link can send without a copy. */
#include "stack/internal.h"

#include "buf/region.h"
#include "link/multipoint.h"

struct buffer {
    struct tree_node node;
    uint8_t *pages;
    struct region *region; /* NULL if it is from the allocator */
    void *allocation;
    size_t size;
    bool is_for_any_peer; /* of a multipoint link */
    bool is_hidden;       /* its pages were made private, and are of no more use to the region */
};

static struct buffer *buffer_at(const struct tree_node *node)
{
    return CONTAINER_OF(node, struct buffer, node);
}

/* The last buffer that starts at or before `address`, or NULL. */
static struct tree_node *find_floor(const struct tree *buffers, const void *address)
{
    struct tree_node *floor = NULL;
    for (struct tree_node *node = buffers->root; node;) {
        const bool is_before = (uintptr_t)buffer_at(node)->pages <= (uintptr_t)address;
        floor = is_before ? node : floor;
        node = node->child[is_before];
    }
    return floor;
}

/* The program may fill the buffer for any peer, so it is shared only while there is just one. */
static struct region *region_for_any_peer(const struct multipoint *multipoint)
{
    if (multipoint->up_count > 0)
        return multipoint->sole ? multipoint->sole->link->region : NULL;
    LIST_EACH (node, &multipoint->ports) {
        if (multipoint_port_of(node)->link->region)
            return multipoint_port_of(node)->link->region;
    }
    return multipoint->owner->calls->next_region(multipoint->owner);
}

/* `link` is NULL for memory that no peer can read. */
static void *buffer_new(struct sheaf_stack *stack, const struct link_queue *link, size_t size)
{
    struct memory *memory = &stack->runtime.memory;
    if (!size || size > REQUEST_LENGTH_MAX)
        return NULL;
    struct buffer *buffer = memory_allocate(memory, sizeof *buffer);
    if (!buffer)
        return NULL;
    buffer->is_for_any_peer = link && link->multipoint;
    if (link)
        buffer->region = link->multipoint ? region_for_any_peer(link->multipoint) : link->region;
    buffer->size = size;
    if (!buffer->region) {
        /* Like the application's other memory, buffers do not count against the stack's limit. */
        buffer->size += REGION_PAGE;
        uint8_t *start = memory->allocator.allocate(memory->allocator.context, buffer->size);
        buffer->allocation = start;
        buffer->pages = start ? start + (REGION_PAGE - (uintptr_t)start % REGION_PAGE) : NULL;
    } else if (region_has_room(buffer->region, size)) {
        buffer->pages = region_allocate(buffer->region, size);
    }
    if (!buffer->pages) {
        memory_release(memory, buffer, sizeof *buffer);
        return NULL;
    }
    if (buffer->region && !stack->buffers_may_move)
        region_pin(buffer->region, size);
    tree_insert_after(&stack->buffers, find_floor(&stack->buffers, buffer->pages), &buffer->node);
    sheaf_memory_changed(stack);
    return buffer->pages;
}

void *sheaf_buffer_new(struct sheaf_link *link, size_t size)
{
    return buffer_new(link->stack, link->link, size);
}

void *sheaf_buffer_new_for(struct sheaf_socket *socket, size_t size)
{
    struct sheaf_stack *stack = stack_of(socket);
    struct net_path *path = &socket->path;
    const bool has_peer = socket->remote_port && net_path_resolve(stack->net, path) == 0 &&
                          path->link->device->up && !path->link->multipoint && !path->non_unicast;
    return buffer_new(stack, has_peer ? path->link : NULL, size);
}

static int hide_buffers_of(struct sheaf_stack *stack, struct link_queue *port)
{
    const struct multipoint_calls *calls = port->port->multipoint->owner->calls;
    for (struct tree_node *node = stack->buffers.first; node; node = tree_next(node)) {
        struct buffer *buffer = buffer_at(node);
        if (buffer->region != port->region || !buffer->is_for_any_peer || buffer->is_hidden)
            continue;
        const int error = calls->make_private(port, buffer->pages, buffer->size);
        if (error)
            return error;
        region_pin(buffer->region, buffer->size); /* a copy of the region would show it again */
        buffer->is_hidden = true;
        sheaf_memory_changed(stack);
    }
    return 0;
}

int stack_hide_buffers(struct sheaf_link *link, const struct sheaf_link *port)
{
    int error = 0;
    for (struct sheaf_link *other = NULL; !error && (other = stack_next_port(link, other));) {
        if (other != port && other->link->region)
            error = hide_buffers_of(link->stack, other->link);
    }
    return error;
}

static void release(struct sheaf_stack *stack, struct buffer *buffer)
{
    struct memory *memory = &stack->runtime.memory;
    if (buffer->region && !stack->buffers_may_move)
        region_unpin(buffer->region, buffer->size);
    if (buffer->is_hidden)
        region_put(buffer->region);
    else if (buffer->region)
        region_release(buffer->region, buffer->pages, buffer->size);
    else
        memory->allocator.release(memory->allocator.context, buffer->allocation, buffer->size);
    sheaf_memory_changed(stack);
    tree_remove(&stack->buffers, &buffer->node);
    memory_release(memory, buffer, sizeof *buffer);
    runtime_schedule_trim(&stack->runtime);
}

void sheaf_buffer_free(struct sheaf_stack *stack, void *buffer)
{
    const struct tree_node *node = find_floor(&stack->buffers, buffer);
    if (node && buffer_at(node)->pages == buffer)
        release(stack, buffer_at(node));
}

void stack_free_buffers(struct sheaf_stack *stack)
{
    while (stack->buffers.first)
        release(stack, buffer_at(stack->buffers.first));
}

void sheaf_memory_changed(struct sheaf_stack *stack)
{
    stack->cq.wiring.generation++;
}

void stack_let_buffers_move(struct sheaf_stack *stack)
{
    stack->buffers_may_move = true;
}

void stack_set_wire_hook(struct sheaf_stack *stack, wire_hook *hook)
{
    stack->cq.wiring.wire = hook;
}
