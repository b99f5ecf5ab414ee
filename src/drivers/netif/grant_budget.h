/*
 * Shares a scarce number of grants among the rings that use one table. Each ring has an account
 * with a reserve for one frame, which no other can take, so none is ever starved. The accounts that
 * were busy lately may each hold an equal part of the rest. If grants run out all the same, those
 * that come back go to the waiting accounts in turn, one frame's worth each.
 */
#ifndef DRIVERS_NETIF_GRANT_BUDGET_H
#define DRIVERS_NETIF_GRANT_BUDGET_H

#include <stdint.h>

#include "base/list.h"

/* This many are kept free for the next interface that connects. */
#define GRANT_HEADROOM 40U

struct grant_budget {
    uint32_t capacity;
    uint32_t held;
    uint32_t committed;   /* held, or set aside for an account */
    uint32_t posted_held; /* for posted receive buffers */
    uint32_t posting_accounts;
    uint32_t posted_wanted; /* what those accounts would hold if grants were not scarce */
    struct list waiters;

    /* A period ends once twice the capacity has been taken. */
    uint32_t period;
    uint32_t taken;
    uint32_t busy_now; /* sending accounts that have asked in this period */
    uint32_t busy_before;
};

/* A zeroed account has not joined a budget. */
struct grant_account {
    struct grant_budget *budget;
    uint32_t reserve;
    uint32_t floor; /* what is set aside: the reserve, or more once it was woken */
    uint32_t held;
    uint32_t wanted;        /* while it waits */
    uint32_t period;        /* in which it last asked */
    uint32_t posted_wanted; /* 0 for an account that sends */
    bool woken;             /* its turn has come; the owner clears this, and tries again */
    struct list_node node;
};

void grant_budget_init(struct grant_budget *budget, uint32_t capacity);

/*
 * Returns false if there is no room for the reserve. An account for a receive ring gives in
 * `posted_wanted` how many buffers it would like to post, which may then stay unused for any length
 * of time. Past their reserves, such accounts get equal parts of at most half the budget, which the
 * others leave to them. They never wait.
 */
bool grant_account_join(struct grant_account *account, struct grant_budget *budget,
                        uint32_t reserve, uint32_t posted_wanted);

/* It must hold nothing. Copes with one that has not joined. */
void grant_account_leave(struct grant_account *account);

/* Takes all `count` or none. Try again once the account has returned some, or is `woken`. */
bool grant_account_take(struct grant_account *account, uint32_t count);
void grant_account_return(struct grant_account *account, uint32_t count);

#endif
