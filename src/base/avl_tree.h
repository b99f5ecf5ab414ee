/*
 * This is an intrusive AVL tree that keeps nodes in the order in which they are inserted. It knows
 * no keys: the caller searches by descending from `root`. Work at either end takes amortised
 * constant time.
 */
#ifndef BASE_AVL_TREE_H
#define BASE_AVL_TREE_H

#include <stdbool.h>
#include <stdint.h>

struct tree_node {
    struct tree_node *child[2]; /* earlier, later */
    struct tree_node *parent;
    int8_t balance;
};

/* A zeroed tree is empty. */
struct tree {
    struct tree_node *root;
    struct tree_node *first;
    struct tree_node *last;
};

/* A NULL `position` makes `node` the first. */
void tree_insert_after(struct tree *tree, struct tree_node *position, struct tree_node *node);
void tree_remove(struct tree *tree, struct tree_node *node);
struct tree_node *tree_next(const struct tree_node *node);
struct tree_node *tree_previous(const struct tree_node *node);

/* For the self-check: whether links, balance and both ends are right. */
bool tree_is_valid(const struct tree *tree);

#endif
