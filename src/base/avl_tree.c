/* An AVL tree. A node's balance is the height of its later side less that of its earlier side. */
#include "base/avl_tree.h"

#include <stddef.h>

enum {
    EARLIER,
    LATER,
};

/* No sound tree that fits in memory is taller. */
#define HEIGHT_MAX 96

static int lean_of(int side)
{
    return side == LATER ? 1 : -1;
}

static int side_of(const struct tree_node *node)
{
    return node->parent && node->parent->child[LATER] == node;
}

static struct tree_node *outermost(struct tree_node *node, int side)
{
    while (node->child[side])
        node = node->child[side];
    return node;
}

static struct tree_node *neighbour(const struct tree_node *node, int side)
{
    if (node->child[side])
        return outermost(node->child[side], !side);
    while (node->parent && side_of(node) == side)
        node = node->parent;
    return node->parent;
}

struct tree_node *tree_next(const struct tree_node *node)
{
    return neighbour(node, LATER);
}

struct tree_node *tree_previous(const struct tree_node *node)
{
    return neighbour(node, EARLIER);
}

/* A NULL `parent` makes `node`, which may be NULL too, the root. */
static void set_child(struct tree *tree, struct tree_node *parent, int side, struct tree_node *node)
{
    if (parent)
        parent->child[side] = node;
    else
        tree->root = node;
    if (node)
        node->parent = parent;
}

/* Lifts the child on `side` into the place of `node`, and returns it. */
static struct tree_node *rotate(struct tree *tree, struct tree_node *node, int side)
{
    struct tree_node *lifted = node->child[side];
    set_child(tree, node->parent, side_of(node), lifted);
    set_child(tree, node, side, lifted->child[!side]);
    set_child(tree, lifted, !side, node);

    /* Measured toward `side`, so that one formula serves both directions. */
    const int lean = lean_of(side);
    const int lifted_before = lifted->balance * lean;
    const int node_after = node->balance * lean - 1 - (lifted_before > 0 ? lifted_before : 0);
    const int lifted_after = lifted_before - 1 + (node_after < 0 ? node_after : 0);
    node->balance = (int8_t)(node_after * lean);
    lifted->balance = (int8_t)(lifted_after * lean);
    return lifted;
}

/* Changes the balance of `node` and rotates if need be. Returns what is now in its place. */
static struct tree_node *adjust_balance(struct tree *tree, struct tree_node *node, int change)
{
    node->balance = (int8_t)(node->balance + change);
    if (node->balance >= -1 && node->balance <= 1)
        return node;
    const int side = node->balance > 0;
    if (node->child[side]->balance == -lean_of(side))
        rotate(tree, node->child[side], !side);
    return rotate(tree, node, side);
}

void tree_insert_after(struct tree *tree, struct tree_node *position, struct tree_node *node)
{
    *node = (struct tree_node){0};
    if (!position)
        set_child(tree, tree->first, EARLIER, node);
    else if (position->child[LATER])
        set_child(tree, outermost(position->child[LATER], EARLIER), EARLIER, node);
    else
        set_child(tree, position, LATER, node);
    if (!position)
        tree->first = node;
    if (position == tree->last)
        tree->last = node;

    while (node->parent) {
        node = adjust_balance(tree, node->parent, lean_of(side_of(node)));
        if (node->balance == 0)
            break;
    }
}

/* The subtree on `side` of `node` has become one level lower. */
static void rebalance_after_removal(struct tree *tree, struct tree_node *node, int side)
{
    while (node) {
        node = adjust_balance(tree, node, -lean_of(side));
        if (node->balance != 0)
            break;
        side = side_of(node);
        node = node->parent;
    }
}

void tree_remove(struct tree *tree, struct tree_node *node)
{
    if (tree->first == node && tree->last == node) {
        *tree = (struct tree){0};
        return;
    }
    if (tree->first == node)
        tree->first = tree_next(node);
    if (tree->last == node)
        tree->last = tree_previous(node);

    /* A node with two children is replaced by its successor, which is unhooked in its stead. */
    const bool inner = node->child[EARLIER] && node->child[LATER];
    struct tree_node *unhooked = inner ? tree_next(node) : node;
    struct tree_node *parent = unhooked->parent;
    const int side = side_of(unhooked);
    set_child(tree, parent, side, unhooked->child[unhooked->child[EARLIER] ? EARLIER : LATER]);
    if (inner) {
        set_child(tree, node->parent, side_of(node), unhooked);
        set_child(tree, unhooked, EARLIER, node->child[EARLIER]);
        set_child(tree, unhooked, LATER, node->child[LATER]);
        unhooked->balance = node->balance;
        if (parent == node)
            parent = unhooked;
    }
    rebalance_after_removal(tree, parent, side);
}

/* The height of a subtree, or -1 if it is not sound. */
/* NOLINTNEXTLINE(misc-no-recursion): HEIGHT_MAX bounds the depth. */
static int audit(const struct tree_node *node, const struct tree_node *parent, int depth)
{
    if (!node)
        return 0;
    if (node->parent != parent || depth > HEIGHT_MAX || node->balance < -1 || node->balance > 1)
        return -1;
    const int earlier = audit(node->child[EARLIER], node, depth + 1);
    const int later = audit(node->child[LATER], node, depth + 1);
    if (earlier < 0 || later < 0 || later - earlier != node->balance)
        return -1;
    return 1 + (later > earlier ? later : earlier);
}

bool tree_is_valid(const struct tree *tree)
{
    if (!tree->root)
        return !tree->first && !tree->last;
    return audit(tree->root, NULL, 0) > 0 && tree->first == outermost(tree->root, EARLIER) &&
           tree->last == outermost(tree->root, LATER);
}
