#include "board.h"

#include "image.h"
#include "numbers.h"
#include "scrub.h"

static const sh_kept nothing_kept;

/* A refused bundle changes nothing: the one that is running goes on. */
static sh_refusal load(sh_board *board, sh_octets bundle, const uint8_t *sha256, sh_restart cause,
                       sh_kept kept) {
    const sh_setup *setup = board->setup;
    const sh_refusal refusal = sh_load(&board->flight, &setup->memory, bundle, setup->trusted_key,
                                       board->store.record.counter);
    if (refusal == SH_ACCEPTED) {
        sh_restore(&board->flight, &kept);
        memcpy(board->sha256, sha256, sizeof board->sha256);
        board->cause = board->flight.cause = (uint8_t)cause;
        board->worst_step_ns = 0;
    }
    return refusal;
}

/* Starts a record where there is none. */
static void recover(sh_board *board, bool damaged) {
    sh_record *record = &board->store.record;
    bool flown = damaged;
    for (uint32_t slot = 0; slot <= 1; slot++) {
        const uint8_t *start = sh_slot(&board->store, slot);
        const sh_octets bundle = {start, sh_claimed_size(start, board->setup->port.slot_size)};
        sh_image image;
        if (sh_verify_image(bundle, board->setup->trusted_key, &image) == SH_ACCEPTED) {
            record->counter = sh_larger(record->counter, image.counter);
            flown = true;
        }
    }
    record->kept = flown ? sh_in_doubt() : nothing_kept;
}

/* Of what only a start, an update or a bar changes. Were an upset here written to the flash, it
 * could raise the rollback counter for good. */
static uint32_t seal_of_books(const sh_board *board) {
    const uint32_t flags = (board->lending ? 8u : 0u) | (board->rehearsing ? 4u : 0u) |
                           (board->on_trial ? 2u : 0u) | (board->flight.flying ? 1u : 0u);
    return sh_seal(&board->store, offsetof(sh_store, tended)) ^ flags;
}

static void boot(sh_board *board, sh_restart cause) {
    sh_store *store = &board->store;
    memset(&board->flight, 0, sizeof board->flight);
    memset(board->sha256, 0, sizeof board->sha256);
    const bool unstored = store->unstored;
    const sh_kept before = sh_kept_whole(&store->record.kept) ? store->record.kept : sh_in_doubt();
    board->on_trial = board->rehearsing = board->lending = false;
    board->worst_step_ns = 0;
    const sh_record_state found = sh_open_store(store, &board->setup->port);
    if (found != SH_RECORD_WHOLE) {
        recover(board, found == SH_RECORD_DAMAGED);
    }
    const uint32_t home = store->record.slot;
    const sh_octets bundle = sh_find_confirmed(store);
    sh_mend_store(store);
    if (unstored) {
        sh_keep_bars(store, &before);
    }
    sh_end_loan(store);
    if (found == SH_RECORD_DAMAGED) {
        cause = SH_RESTART_STORE_DAMAGED;
    } else if (bundle.count != store->record.confirmed_size || store->record.slot != home) {
        cause = SH_RESTART_BUNDLE_DAMAGED;
    }
    board->cause = (uint8_t)cause;
    if (bundle.count > 0) {
        (void)load(board, bundle, store->record.confirmed_sha256, cause, store->record.kept);
    }
    board->books_seal = seal_of_books(board);
}

void sh_board_start(sh_board *board, const sh_setup *setup, sh_restart cause, uint32_t restarts) {
    memset(board, 0, sizeof *board);
    board->setup = setup;
    board->restarts = restarts;
    board->last_sequence = board->asked = SH_NO_SEQUENCE;
    boot(board, cause);
}

static void transmit(const sh_board *board, const uint8_t *frame, uint32_t size) {
    board->setup->port.send(board->setup->port.context, frame, size);
}

static void conclude(sh_board *board, const sh_packet *reply) {
    board->last_sequence = reply->sequence;
    board->last_reply_size = sh_frame_reply(reply, board->last_reply, sizeof board->last_reply);
    transmit(board, board->last_reply, board->last_reply_size);
}

static void greet(const sh_board *board, uint16_t sequence) {
    const sh_flight *flight = &board->flight;
    const sh_record *record = &board->store.record;
    sh_packet reply = {.apid = SH_APID_STATUS, .sequence = sequence};
    reply.message.status = (sh_status){
        .protocol = SH_PROTOCOL,
        .last_sequence = board->last_sequence,
        .loaded = flight->flying,
        .armed = flight->armed,
        .on_trial = board->on_trial,
        .has_spare =
            record->confirmed_size > 0 && board->store.tended >= sh_sectors(record->confirmed_size),
        .restart_cause = board->cause,
        .restarts = board->restarts,
        .minimum_counter = record->counter,
        .counter = flight->loaded.plan.counter,
        .steps = flight->steps,
        .worst_step_ns = board->worst_step_ns,
        .staged_size = record->staged_size,
        .staged_received = board->store.received,
    };
    memcpy(reply.message.status.bundle_sha256, board->sha256, SH_SHA256_BYTES);
    memcpy(reply.message.status.staged_sha256, record->staged_sha256, SH_SHA256_BYTES);
    uint8_t frame[SH_STATUS_ROOM];
    transmit(board, frame, sh_frame_reply(&reply, frame, sizeof frame));
}

static void tell_bars(const sh_board *board, uint16_t sequence) {
    const sh_flight *flight = &board->flight;
    const sh_kept *kept = flight->flying ? sh_bars(flight) : &board->store.record.kept;
    const bool whole = sh_kept_whole(kept);
    sh_packet reply = {.apid = SH_APID_BARRED, .sequence = sequence};
    sh_barred *barred = &reply.message.barred;
    *barred = (sh_barred){.last_sequence = board->last_sequence,
                          .bars = whole ? (uint8_t)kept->count : 1,
                          .stored = !board->store.unstored};
    if (whole && flight->flying && sh_plan_intact(flight)) {
        for (uint32_t code = 1; code < flight->loaded.plan.modes.commands.count; code++) {
            const bool helps = sh_helps_to_lift(&flight->loaded.plan, &flight->modes, code);
            barred->commands[code / 8] |= (uint8_t)(helps << code % 8);
        }
    }
    uint8_t frame[SH_STATUS_ROOM];
    transmit(board, frame, sh_frame_reply(&reply, frame, sizeof frame));
}

/* Makes one more sector of the spare match the running bundle, unless another is staged there. */
static void tend_spare(sh_board *board) {
    sh_store *store = &board->store;
    const sh_loaded *loaded = &board->flight.loaded;
    if (store->record.staged_size > 0) {
        return;
    }
    const uint32_t sectors = sh_sectors(loaded->bundle.count);
    const uint32_t sector = store->tended % sectors;
    const uint8_t *spare = sh_slot(store, store->record.slot ^ 1u);
    /* A damaged sector must never be copied. The scrub will come to it. */
    const bool good = sh_sector_intact(loaded, spare, sector) ||
                      (sh_sector_intact(loaded, loaded->bundle.items, sector) &&
                       sh_copy_to_spare(store, sector) && sh_sector_intact(loaded, spare, sector));
    /* From the second pass on, the count goes round without ever falling below `sectors`. */
    const uint32_t next = store->tended < sectors ? store->tended + 1 : sectors + sector + 1;
    store->tended = good ? next : 0;
}

/* `sh_step`, with the bars stored before there is a report. */
static bool step_and_keep(sh_board *board, const sh_tick *tick, sh_report *report) {
    sh_flight *flight = &board->flight;
    sh_store *store = &board->store;
    if (board->rehearsing) {
        return sh_step(flight, tick, report);
    }
    sh_period now;
    if (!sh_begin_step(flight, tick, &now)) {
        return false;
    }
    if (memcmp(&now.modes.kept, sh_bars(flight), sizeof(sh_kept)) != 0 &&
        !sh_offer_bars(store, &now.modes.kept)) {
        sh_decide_modes(flight, &now, false);
    }
    sh_end_step(flight, &now, report);
    if (store->unstored && flight->steps % SH_RETRY_PERIODS == 0) {
        sh_insist_on_bars(store, sh_bars(flight));
    }
    sh_keep_bars(store, sh_bars(flight));
    board->books_seal = seal_of_books(board);
    return true;
}

/* State that an upset has changed is not sealed again, so the next step still finds it. */
static void drop_postponed(sh_flight *flight) {
    if (flight->flying && flight->postponed != 0 && sh_plan_intact(flight) &&
        flight->live_seal == sh_live_seal(flight)) {
        flight->postponed = 0;
        flight->live_seal = sh_live_seal(flight);
    }
}

static void step(sh_board *board, const sh_packet *request, uint64_t began_ns) {
    const sh_port *port = &board->setup->port;
    const uint32_t serial = board->store.record.serial;
    const bool was_flying = board->flight.flying;
    sh_packet reply = {.sequence = request->sequence};
    bool flown = step_and_keep(board, &request->message.tick, &reply.message.report);
    if (was_flying && !flown) {
        board->restarts++;
        boot(board, (sh_restart)board->flight.failure);
        flown = step_and_keep(board, &request->message.tick, &reply.message.report);
    }
    const bool is_new = board->last_sequence != SH_NO_SEQUENCE ||
                        (board->asked != SH_NO_SEQUENCE && board->asked != request->sequence);
    if (!is_new) { /* this may repeat a Tick that was obeyed before the restart */
        drop_postponed(&board->flight);
    }
    reply.apid = flown ? SH_APID_REPORT : SH_APID_NO_BUNDLE;
    conclude(board, &reply);
    if (flown) {
        if (board->store.record.serial == serial) { /* or else the bars have had the flash */
            tend_spare(board);
        }
        const uint64_t took_ns = port->now_ns(port->context) - began_ns;
        board->worst_step_ns = took_ns > board->worst_step_ns ? took_ns : board->worst_step_ns;
        if (took_ns > (uint64_t)board->flight.loaded.plan.period_us * 1000) {
            sh_missed_deadline(&board->flight);
        }
    }
}

static bool is_running(const sh_board *board, const uint8_t *sha256) {
    return board->flight.flying && memcmp(sha256, board->sha256, SH_SHA256_BYTES) == 0;
}

static sh_refusal activate(sh_board *board, const uint8_t *sha256, const sh_kept *kept,
                           bool discard) {
    const sh_record *record = &board->store.record;
    if (is_running(board, sha256) && !sh_is_staging(&board->store, record->staged_size, sha256)) {
        const sh_octets confirmed = {sh_slot(&board->store, record->slot), record->confirmed_size};
        return load(board, confirmed, sha256, SH_RESTART_ACTIVATED, *kept);
    }
    sh_octets bundle;
    sh_refusal refusal = sh_find_staged(&board->store, sha256, &bundle);
    if (refusal == SH_ACCEPTED) {
        refusal = load(board, bundle, sha256, SH_RESTART_ACTIVATED, *kept);
    }
    if (refusal == SH_ACCEPTED) {
        board->on_trial = true;
    } else if (discard && refusal != SH_REFUSAL_NOT_STAGED && !board->on_trial) {
        (void)sh_discard_staged(&board->store); /* so that the slot holds a spare again */
    }
    return refusal;
}

static sh_refusal confirm(sh_board *board, const uint8_t *sha256) {
    if (!is_running(board, sha256)) {
        return SH_REFUSAL_NOT_RUNNING;
    }
    if (!board->on_trial) {
        return SH_ACCEPTED;
    }
    sh_octets bundle;
    sh_refusal refusal = sh_find_staged(&board->store, sha256, &bundle);
    if (refusal == SH_ACCEPTED) {
        refusal = sh_confirm_staged(&board->store, board->flight.loaded.plan.counter);
    }
    board->on_trial = refusal != SH_ACCEPTED;
    return refusal;
}

static sh_refusal revert(sh_board *board) {
    const sh_refusal refusal = sh_discard_staged(&board->store);
    if (refusal == SH_ACCEPTED && board->on_trial) {
        boot(board, SH_RESTART_REVERTED);
    }
    return refusal;
}

static sh_refusal lift(sh_board *board) {
    if (!sh_offer_bars(&board->store, &nothing_kept)) {
        return SH_REFUSAL_NOT_STORED;
    }
    uint8_t sha256[SH_SHA256_BYTES];
    memcpy(sha256, board->sha256, sizeof sha256);
    const sh_record *record = &board->store.record;
    const sh_octets running = {sh_slot(&board->store, record->slot ^ board->on_trial),
                               board->on_trial ? record->staged_size : record->confirmed_size};
    return board->flight.flying ? load(board, running, sha256, SH_RESTART_ACTIVATED, nothing_kept)
                                : SH_ACCEPTED;
}

static sh_refusal rehearse(sh_board *board, const sh_rehearse *request) {
    static const uint8_t no_bundle[SH_SHA256_BYTES];
    sh_refusal refusal = SH_ACCEPTED;
    if (memcmp(request->sha256, no_bundle, sizeof no_bundle) != 0) {
        const bool carries = request->carry && board->rehearsing;
        refusal = activate(board, request->sha256,
                           carries ? sh_bars(&board->flight) : &nothing_kept, request->discard);
        if (refusal == SH_ACCEPTED) {
            board->rehearsing = true;
            refusal = sh_lend(&board->store, request->discard);
        }
    }
    if (refusal == SH_ACCEPTED) {
        board->lending = request->discard;
    }
    return refusal;
}

static void end_rehearsal(sh_board *board) {
    board->lending = false;
    if (board->rehearsing) {
        boot(board, SH_RESTART_REVERTED);
    } else if (!board->on_trial) {
        sh_end_loan(&board->store);
    }
    board->books_seal = seal_of_books(board);
}

static sh_refusal act(sh_board *board, const sh_packet *request) {
    const sh_message *message = &request->message;
    if (request->apid != SH_APID_BEGIN && request->apid != SH_APID_CHUNK &&
        request->apid != SH_APID_REHEARSE) {
        end_rehearsal(board);
    }
    switch (request->apid) {
    case SH_APID_BEGIN:
        if (board->on_trial &&
            !sh_is_staging(&board->store, message->begin.size, message->begin.sha256)) {
            return SH_REFUSAL_ON_TRIAL;
        }
        return sh_begin_staging(&board->store, &message->begin, board->lending);
    case SH_APID_CHUNK:
        return sh_append(&board->store, &message->chunk);
    case SH_APID_ACTIVATE:
        return activate(board, message->activate.sha256, &board->store.record.kept, true);
    case SH_APID_REHEARSE:
        return rehearse(board, &message->rehearse);
    case SH_APID_LIFT:
        return lift(board);
    case SH_APID_CONFIRM:
        return confirm(board, message->confirm.sha256);
    default:
        return revert(board);
    }
}

static void update(sh_board *board, const sh_packet *request) {
    const sh_refusal refusal = act(board, request);
    board->books_seal = seal_of_books(board);
    sh_packet reply = {.sequence = request->sequence};
    if (refusal == SH_ACCEPTED) {
        reply.apid = SH_APID_RECEIVED;
        reply.message.received.size = board->store.received;
    } else {
        reply.apid = SH_APID_REFUSED;
        reply.message.refused.reason = (uint8_t)refusal;
    }
    conclude(board, &reply);
}

static void answer(sh_board *board, const sh_packet *request, uint64_t began_ns) {
    const uint16_t last = board->last_sequence;
    if (board->books_seal != seal_of_books(board)) {
        board->restarts++;
        boot(board, SH_RESTART_FAULT);
    }
    if (request->apid == SH_APID_HELLO || request->apid == SH_APID_INQUIRE) {
        board->asked = request->sequence;
    }
    if (request->apid == SH_APID_HELLO) {
        end_rehearsal(board);
        drop_postponed(&board->flight); /* the Tick that brought it was another ground program's */
        greet(board, request->sequence);
    } else if (request->apid == SH_APID_INQUIRE) {
        tell_bars(board, request->sequence);
    } else if (last != SH_NO_SEQUENCE && !sh_follows(request->sequence, last)) {
        if (request->sequence == last) {
            transmit(board, board->last_reply, board->last_reply_size);
        }
    } else if (request->apid == SH_APID_TICK) {
        step(board, request, began_ns);
    } else {
        update(board, request);
    }
}

void sh_board_receive(sh_board *board, uint8_t byte) {
    const sh_port *port = &board->setup->port;
    const bool ends_frame = byte == 0 && board->deframer.size > 0;
    const uint64_t began_ns = ends_frame ? port->now_ns(port->context) : 0;
    sh_packet request;
    if (sh_deframe(&board->deframer, byte, &request)) {
        answer(board, &request, began_ns);
    }
    if (ends_frame) {
        port->feed_watchdog(port->context);
    }
}
