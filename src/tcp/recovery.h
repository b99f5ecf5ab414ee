/*
 * Loss recovery decides which data to retransmit, and how much may be sent meanwhile.
 *
 * Sheaf sends up to 64 KiB at once, so its scoreboard tracks bursts and not segments. Each burst
 * is in flight, lost or SACKed, and is split only when a SACK or a retransmission covers a part of
 * it. Bursts are in a tree by sequence number, for SACKs, and in a list by time of sending, for
 * RACK. So the work for an ACK depends on what it acknowledges, and not on the size of the window.
 *
 * For each ACK, ack.c takes these steps:
 *
 *  1. It records what was delivered, cumulatively or by SACK (sack.c), and samples the RTT.
 *  2. It undoes a spurious recovery, or ends one whose data has arrived (recovery.c).
 *  3. It marks losses. RACK (rack_tlp.c) calls a burst lost once a later one has arrived and a
 *     reordering window has passed. Without SACK, NewReno counts duplicate ACKs (newreno.c).
 *  4. It begins a reduction after a loss or an ECN echo, at most once for each window of data.
 *  5. It lets congestion control (cubic.c, bbr.c) update the window. During a reduction, PRR lowers
 *     CUBIC's window to ssthresh in step with delivery, so the sender neither stalls nor bursts.
 *
 * None of these steps sends anything. At the end of the poll, output.c retransmits lost bursts
 * before new data, so a batch of ACKs yields few, large frames.
 *
 * When ACKs stop, timers take over. A tail loss probe (TLP) sends one segment after
 * two round trips, so that its SACK reveals the losses. If that fails too, the retransmission timer
 * (timer.c) marks all that is in flight as lost, and slow start begins again from one segment.
 */
#ifndef TCP_RECOVERY_H
#define TCP_RECOVERY_H

#include "tcp/internal.h"

/* What processing one ACK has found so far. The counts are bytes. */
struct ack_info {
    const struct segment *segment;
    uint32_t advanced;  /* acknowledged cumulatively */
    uint32_t delivered; /* acknowledged for the first time, cumulatively or by SACK */
    uint32_t lost;
    bool has_newest;
    struct send_stamp newest; /* of the latest transmission that the ACK covers */
    bool newest_is_original;  /* that was no retransmission, so it gives an RTT sample */
};

/* ack.c: records that the burst has arrived up to `end`. */
void tcp_mark_delivered(struct connection *connection, struct ack_info *info,
                        const struct burst *burst, uint32_t end);

/* sack.c */
void tcp_process_sacks(struct connection *connection, struct ack_info *info);
void tcp_process_dsack(struct connection *connection, const struct tcp_header *header);

/* rack_tlp.c and newreno.c. The calls that mark losses return the number of bytes. */
void tcp_rack_advance(struct connection *connection, const struct ack_info *info,
                      const struct burst *burst, uint32_t end);
void tcp_rack_widen_reorder_window(struct connection *connection);
uint32_t tcp_mark_lost(struct connection *connection, struct burst *burst);
uint32_t tcp_rack_detect_loss(struct connection *connection);
uint32_t tcp_newreno_detect_loss(struct connection *connection, struct ack_info *info,
                                 bool is_duplicate);
void tcp_schedule_loss_probe(struct connection *connection);
void tcp_send_loss_probe(struct connection *connection);

/* recovery.c. `marked` says that the ACK echoes an ECN mark. */
void tcp_try_end_recovery(struct connection *connection, const struct ack_info *info);
void tcp_try_enter_recovery(struct connection *connection, const struct ack_info *info,
                            bool marked);
void tcp_prr_update(struct connection *connection, const struct ack_info *info);
void tcp_enter_loss(struct connection *connection);
void tcp_undo_on_retransmit(struct connection *connection, uint32_t length);
void tcp_undo_on_dsack(struct connection *connection, struct sack_block block);

/* delivery_rate.c */
void tcp_stamp_burst(struct connection *connection, struct burst *burst);
void tcp_sample_delivery(struct connection *connection, const struct ack_info *info,
                         struct ack_sample *sample);

#endif
