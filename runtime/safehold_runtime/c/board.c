#include "board.h"

#include "image.h"
#include "numbers.h"
#include "scrub.h"
#include "sectors.h"

/* With no Tick for this long, and for as many periods, nothing is flying that an erase could stall.
 */
#define IDLE_SECONDS 2u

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
        uint32_t at = SH_NOWHERE;
        for (sh_octets one; (one = sh_next_image(&board->store, slot, &at)).count > 0;) {
            sh_image image;
            board->setup->port.feed_watchdog(board->setup->port.context);
            if (sh_verify_image(one, board->setup->trusted_key, &image) == SH_ACCEPTED) {
                record->counter = sh_larger(record->counter, image.counter);
                flown = true;
            }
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
    sh_make_room_for_records(store, cause == SH_RESTART_POWER_ON ? 1 : 3);
    sh_mend_store(store);
    if (unstored) {
        sh_keep_bars(store, &before);
    }
    sh_end_loan(store);
    if (cause == SH_RESTART_POWER_ON) {
        sh_make_room_for_update(store);
    }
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

/* No request of an earlier session may pass in this one. The clock is for a store that was lost. */
static void start_session(sh_board *board) {
    const sh_port *port = &board->setup->port;
    sh_gate *gate = &board->gate;
    gate->has_session = port->draw != NULL && port->draw(port->context, &gate->next.session);
    if (!gate->has_session) {
        sh_make_room_for_records(&board->store, 2);
        gate->has_session = sh_count_start(&board->store);
        const uint32_t moment = (uint32_t)port->now_ns(port->context);
        gate->next.session = (uint64_t)board->store.record.serial << 32 | moment;
        board->books_seal = seal_of_books(board);
    }
}

void sh_board_start(sh_board *board, const sh_setup *setup, sh_restart cause, uint32_t restarts) {
    memset(board, 0, sizeof *board);
    board->setup = setup;
    board->restarts = restarts;
    board->counts.last = board->asked = SH_NO_SEQUENCE;
    boot(board, cause);
    if (setup->link_key != NULL) {
        start_session(board);
    }
}

/* There is room for a tag after the packet. */
static void transmit(sh_board *board, uint8_t *packet, uint32_t size) {
    const sh_setup *setup = board->setup;
    const uint32_t tagged = sh_tag_reply(&board->gate, setup->link_key, packet, size);
    const sh_octets frame = sh_frame(&board->deframer, packet, tagged);
    setup->port.send(setup->port.context, frame.items, frame.count);
}

/* Any but a Tick's. */
static void send_reply(sh_board *board, const sh_packet *reply) {
    uint8_t packet[SH_STATUS_ROOM];
    transmit(board, packet, sh_encode_reply(reply, packet, sizeof packet - SH_TAG_BYTES));
}

static void greet(sh_board *board, uint16_t sequence) {
    const sh_flight *flight = &board->flight;
    const sh_record *record = &board->store.record;
    sh_packet reply = {.apid = SH_APID_STATUS, .sequence = sequence};
    reply.message.status = (sh_status){
        .protocol = SH_PROTOCOL,
        .last_sequence = board->counts.last,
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
    send_reply(board, &reply);
}

static void tell_bars(sh_board *board, uint16_t sequence) {
    const sh_flight *flight = &board->flight;
    const sh_kept *kept = flight->flying ? sh_bars(flight) : &board->store.record.kept;
    const bool whole = sh_kept_whole(kept);
    sh_packet reply = {.apid = SH_APID_BARRED, .sequence = sequence};
    sh_barred *barred = &reply.message.barred;
    *barred = (sh_barred){.last_sequence = board->counts.last,
                          .bars = whole ? (uint8_t)kept->count : 1,
                          .stored = !board->store.unstored};
    if (whole && flight->flying && sh_plan_intact(flight)) {
        for (uint32_t code = 1; code < flight->loaded.plan.modes.commands.count; code++) {
            const bool helps = sh_helps_to_lift(&flight->loaded.plan, &flight->modes, code);
            barred->commands[code / 8] |= (uint8_t)(helps << code % 8);
        }
    }
    send_reply(board, &reply);
}

static bool is_spared(const sh_board *board, uint32_t sector) {
    const sh_store *store = &board->store;
    const uint32_t end = sh_smaller((sector + 1) * SH_SECTOR_BYTES, store->record.confirmed_size);
    /* Erased bytes may happen to be right, but slow flash is written in order. */
    const bool is_written = !sh_erases_slowly(&board->setup->port) || store->copied >= end;
    return store->spare_at != SH_NOWHERE && is_written &&
           sh_sector_intact(&board->flight.loaded, sh_stored(store, store->spare_at, 0).items,
                            sector);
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
    bool good = is_spared(board, sector);
    /* A damaged sector must never be copied. The scrub will come to it. */
    if (!good && sh_sector_intact(loaded, loaded->bundle.items, sector)) {
        const sh_copying copying = sh_copy_to_spare(store, sector);
        board->books_seal = seal_of_books(board);
        if (copying == SH_COPY_BEGUN) {
            return;
        }
        good = copying == SH_COPY_DONE && is_spared(board, sector);
    }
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

static void step(sh_board *board, const sh_packet *request, bool is_first, uint64_t began_ns) {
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
    const bool is_new =
        !is_first || (board->asked != SH_NO_SEQUENCE && board->asked != request->sequence);
    if (!is_new) { /* this may repeat a Tick that was obeyed before the restart */
        sh_drop_postponed(&board->flight);
    }
    reply.apid = flown ? SH_APID_REPORT : SH_APID_NO_BUNDLE;
    board->last_report_size =
        sh_encode_reply(&reply, board->last_report, sizeof board->last_report - SH_TAG_BYTES);
    transmit(board, board->last_report, board->last_report_size);
    board->last_tick_ns = began_ns;
    /* Trying a worn sector in every period would stall the fallback for good. */
    if (flown && !board->flight.armed && !board->store.is_worn &&
        sh_copies_fuller_than(&board->store.copies, 2)) {
        sh_make_room_for_records(&board->store, board->store.unstored ? 2 : 3);
        board->books_seal = seal_of_books(board);
    }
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
        const sh_octets confirmed =
            sh_stored(&board->store, board->store.confirmed_at, record->confirmed_size);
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
    if (!board->flight.flying) {
        return SH_ACCEPTED;
    }
    const sh_store *store = &board->store;
    const sh_octets running =
        board->on_trial ? sh_stored(store, store->staged_at, store->record.staged_size)
                        : sh_stored(store, store->confirmed_at, store->record.confirmed_size);
    return load(board, running, sha256, SH_RESTART_ACTIVATED, nothing_kept);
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

static sh_refusal act(sh_board *board, const sh_packet *request, bool may_erase) {
    const sh_message *message = &request->message;
    if (request->apid != SH_APID_BEGIN && request->apid != SH_APID_CHUNK &&
        request->apid != SH_APID_REHEARSE) {
        end_rehearsal(board);
    }
    const bool disarms =
        request->apid == SH_APID_LIFT || (request->apid == SH_APID_REVERT && board->on_trial);
    if (may_erase || disarms) {
        sh_make_room_for_records(&board->store, request->apid == SH_APID_LIFT ? 2 : 3);
    }
    switch (request->apid) {
    case SH_APID_BEGIN:
        if (board->on_trial &&
            !sh_is_staging(&board->store, message->begin.size, message->begin.sha256)) {
            return SH_REFUSAL_ON_TRIAL;
        }
        return sh_begin_staging(&board->store, &message->begin, board->lending, may_erase);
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

static bool is_in_armed_flight(const sh_board *board, uint64_t now_ns) {
    const uint64_t period_ns = (uint64_t)board->flight.loaded.plan.period_us * 1000;
    const uint64_t idle_ns = IDLE_SECONDS * (period_ns > 1000000000u ? period_ns : 1000000000u);
    return board->flight.armed && now_ns - board->last_tick_ns <= idle_ns;
}

static void update(sh_board *board, const sh_packet *request, bool is_new, uint64_t began_ns) {
    sh_latest *own = sh_latest_like(&board->counts, request);
    if (is_new) {
        own->refusal = (uint8_t)act(board, request, !is_in_armed_flight(board, began_ns));
        own->received = board->store.received;
        board->books_seal = seal_of_books(board);
    }
    sh_packet reply = {.sequence = request->sequence};
    if (own->refusal == SH_ACCEPTED) {
        reply.apid = SH_APID_RECEIVED;
        reply.message.received.size = own->received;
    } else {
        reply.apid = SH_APID_REFUSED;
        reply.message.refused.reason = own->refusal;
    }
    send_reply(board, &reply);
}

static void answer(sh_board *board, const sh_packet *request, uint64_t began_ns) {
    if (board->books_seal != seal_of_books(board)) {
        board->restarts++;
        boot(board, SH_RESTART_FAULT);
    }
    if (request->apid == SH_APID_HELLO) {
        board->asked = request->sequence;
        sh_greet_counts(&board->counts);
        end_rehearsal(board);
        sh_drop_postponed(&board->flight); /* its Tick was another ground program's */
        greet(board, request->sequence);
        return;
    }
    if (request->apid == SH_APID_INQUIRE) {
        board->asked = request->sequence;
        tell_bars(board, request->sequence);
        return;
    }
    const bool is_first = board->counts.last == SH_NO_SEQUENCE;
    const sh_standing standing = sh_admit(&board->counts, request);
    if (standing == SH_OLD) {
        return;
    }
    if (request->apid != SH_APID_TICK) {
        update(board, request, standing == SH_NEW, began_ns);
    } else if (standing == SH_NEW) {
        step(board, request, is_first, began_ns);
    } else {
        transmit(board, board->last_report, board->last_report_size);
    }
}

static void take_frame(sh_board *board, uint32_t size, uint64_t began_ns) {
    const uint8_t *key = board->setup->link_key;
    uint8_t *content = board->deframer.bytes;
    sh_gate *gate = &board->gate;
    const bool has_trailer = key != NULL && size > SH_TRAILER_BYTES &&
                             sh_stated_size(content, size) == size - SH_TRAILER_BYTES;
    gate->has_tag = false;
    /* Decoding writes over the content, so the tag comes first. */
    const bool passes = has_trailer ? sh_pass_gate(gate, key, (sh_octets){content, size}) : !key;
    sh_packet packet;
    if (!sh_decode_request(content, has_trailer ? size - SH_TRAILER_BYTES : size, &packet)) {
        return;
    }
    if (passes) {
        answer(board, &packet, began_ns);
        return;
    }
    if (!gate->has_session && board->books_seal == seal_of_books(board)) {
        start_session(board);
    }
    packet.apid = SH_APID_CHALLENGE;
    packet.message.challenge = has_trailer ? gate->next : (sh_challenge){0, 0};
    send_reply(board, &packet);
}

void sh_board_receive(sh_board *board, uint8_t byte) {
    const sh_port *port = &board->setup->port;
    const bool ends_frame = byte == 0 && board->deframer.size > 0;
    const uint64_t began_ns = ends_frame ? port->now_ns(port->context) : 0;
    const uint32_t size = sh_deframe(&board->deframer, byte);
    if (ends_frame) {
        take_frame(board, size, began_ns);
        port->feed_watchdog(port->context);
    }
}
