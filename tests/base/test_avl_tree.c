/* Tests the AVL tree against an array in the same order. */
#include "base/avl_tree.h"
#include "base/prng.h"
#include "support/check.h"

#define NODES 200

struct model {
    struct tree tree;
    struct tree_node nodes[NODES];
    struct tree_node *order[NODES]; /* the first `count` are in the tree, the rest spare */
    size_t count;
};

static void start(struct model *model)
{
    *model = (struct model){0};
    for (size_t i = 0; i < NODES; i++)
        model->order[i] = &model->nodes[i];
}

static void check(const struct model *model)
{
    assert_true(tree_is_valid(&model->tree));
    const struct tree_node *forward = model->tree.first;
    const struct tree_node *backward = model->tree.last;
    for (size_t i = 0; i < model->count; i++) {
        assert_ptr_equal(forward, model->order[i]);
        assert_ptr_equal(backward, model->order[model->count - 1 - i]);
        forward = tree_next(forward);
        backward = tree_previous(backward);
    }
    assert_null(forward);
    assert_null(backward);
}

static void insert_at(struct model *model, size_t index)
{
    struct tree_node *node = model->order[model->count];
    tree_insert_after(&model->tree, index ? model->order[index - 1] : NULL, node);
    for (size_t i = model->count++; i > index; i--)
        model->order[i] = model->order[i - 1];
    model->order[index] = node;
    check(model);
}

static void remove_at(struct model *model, size_t index)
{
    struct tree_node *node = model->order[index];
    tree_remove(&model->tree, node);
    model->count--;
    for (size_t i = index; i < model->count; i++)
        model->order[i] = model->order[i + 1];
    model->order[model->count] = node;
    check(model);
}

static void random_changes_keep_order_and_balance(void **state)
{
    (void)state;
    struct prng prng = {1};
    struct model model;
    start(&model);
    for (int step = 0; step < 20000; step++) {
        const unsigned growth = step / 1000 % 2 ? 3 : 7;
        if (model.count < NODES && prng_below(&prng, 10) < growth)
            insert_at(&model, prng_below(&prng, model.count + 1));
        else if (model.count)
            remove_at(&model, prng_below(&prng, model.count));
    }
}

static void use_as_a_queue_keeps_order_and_balance(void **state)
{
    (void)state;
    struct model model;
    start(&model);
    for (int step = 0; step < 1000; step++) {
        if (model.count == NODES)
            remove_at(&model, 0);
        insert_at(&model, model.count);
    }
}

static void the_audit_sees_damage(void **state)
{
    (void)state;
    struct model model;
    start(&model);
    for (size_t i = 0; i < 7; i++)
        insert_at(&model, i);
    model.tree.root->balance = 1;
    assert_false(tree_is_valid(&model.tree));
    model.tree.root->balance = 0;
    model.tree.last = model.tree.root;
    assert_false(tree_is_valid(&model.tree));
    model.tree.last = model.order[6];
    model.tree.first->parent = model.tree.root;
    assert_false(tree_is_valid(&model.tree));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_changes_keep_order_and_balance),
        cmocka_unit_test(use_as_a_queue_keeps_order_and_balance),
        cmocka_unit_test(the_audit_sees_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
