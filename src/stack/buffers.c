/* Implements sheaf_buffer_new(): memory for the application that a link can send without a copy. */
#include "stack/internal.h"

#include "buf/region.h"

struct buffer {
    struct tree_node node;
    uint8_t *pages;
    struct region *region; /* NULL if it is from the allocator */
    void *allocation;
    size_t size;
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

void *sheaf_buffer_new(struct sheaf_link *link, size_t size)
{
    struct sheaf_stack *stack = link->stack;
    struct memory *memory = &stack->runtime.memory;
    if (!size || size > REQUEST_LENGTH_MAX)
        return NULL;
    struct buffer *buffer = memory_allocate(memory, sizeof *buffer);
    if (!buffer)
        return NULL;
    buffer->region = link->link->region;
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

static void release(struct sheaf_stack *stack, struct buffer *buffer)
{
    struct memory *memory = &stack->runtime.memory;
    if (buffer->region && !stack->buffers_may_move)
        region_unpin(buffer->region, buffer->size);
    if (buffer->region)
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
