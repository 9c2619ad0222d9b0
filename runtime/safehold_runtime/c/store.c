#include "store.h"

#include "image.h"
#include "numbers.h"
#include "scrub.h"
#include "sectors.h"

#define PIECE_BYTES 256u /* of the spare, which one period has time to write to slow flash */

static const sh_port *port_of(const sh_store *store) { return store->copies.port; }

static bool is_slow(const sh_store *store) { return sh_erases_slowly(port_of(store)); }

static uint32_t second_slot(const sh_store *store) {
    return sh_slot_start(port_of(store), store->record.slot ^ 1u);
}

static sh_refusal save(sh_store *store, sh_record *record) {
    record->serial += is_slow(store);
    if (!sh_may_spend_entry(&store->copies, record)) {
        return SH_REFUSAL_NOT_ERASED;
    }
    if (!sh_change_record(&store->copies, &store->record, record)) {
        return SH_REFUSAL_NOT_STORED;
    }
    store->record = *record;
    store->tended = 0;
    store->unstored = false;
    return SH_ACCEPTED;
}

sh_record_state sh_open_store(sh_store *store, const sh_port *port) {
    *store = (sh_store){.copies = sh_find_copies(port)};
    const sh_record_state found = sh_read_record(&store->copies, &store->record, &store->source);
    store->received = store->record.staged_saved;
    for (uint32_t slot = 0; slot <= 1 && is_slow(store); slot++) {
        store->used[slot] = sh_units_used(port, sh_slot_start(port, slot), SH_SECTOR_BYTES,
                                          port->slot_size / SH_SECTOR_BYTES);
    }
    return found;
}

void sh_mend_store(sh_store *store) {
    if (sh_put_record(&store->copies, store->source ^ 1u, store->record)) {
        (void)sh_put_record(&store->copies, store->source, store->record);
    }
    if (store->staged_at == SH_NOWHERE) { /* it cannot go on, and would keep out the spare */
        (void)sh_discard_staged(store);
    }
}

bool sh_count_start(sh_store *store) {
    sh_record record = store->record;
    record.serial++;
    return save(store, &record) == SH_ACCEPTED;
}

bool sh_offer_bars(sh_store *store, const sh_kept *kept) {
    if (memcmp(kept, &store->record.kept, sizeof *kept) == 0) {
        return true;
    }
    const uint32_t tended = store->tended;
    sh_record record = store->record;
    record.serial++;
    record.kept = *kept;
    const bool stored = save(store, &record) == SH_ACCEPTED;
    store->tended = tended;
    return stored;
}

void sh_keep_bars(sh_store *store, const sh_kept *kept) {
    if (!sh_offer_bars(store, kept)) {
        sh_insist_on_bars(store, kept);
    }
}

void sh_insist_on_bars(sh_store *store, const sh_kept *kept) {
    store->record.serial++;
    store->record.kept = *kept;
    const bool may = sh_may_spend_entry(&store->copies, &store->record);
    const bool in_first = may && sh_put_record(&store->copies, 0, store->record);
    const bool in_second = may && sh_put_record(&store->copies, 1, store->record);
    store->unstored = !in_first && !in_second;
}

static void unstage(sh_record *record) {
    record->staged_size = record->staged_saved = record->on_loan = 0;
    memset(record->staged_sha256, 0, sizeof record->staged_sha256);
}

sh_octets sh_next_image(const sh_store *store, uint32_t slot, uint32_t *at) {
    const sh_port *port = port_of(store);
    const uint32_t start = sh_slot_start(port, slot);
    const uint32_t end = start + (is_slow(store) ? store->used[slot] : 1) * SH_SECTOR_BYTES;
    for (*at = *at == SH_NOWHERE ? start : *at + SH_SECTOR_BYTES; *at < end;
         *at += SH_SECTOR_BYTES) {
        const uint32_t size = sh_claimed_size(port->flash + *at, start + port->slot_size - *at);
        if (size > 0) {
            return sh_stored(store, *at, size);
        }
    }
    return (sh_octets){NULL, 0};
}

static uint32_t find(const sh_store *store, uint32_t slot, uint32_t size, const uint8_t *sha256) {
    uint32_t at = SH_NOWHERE;
    for (sh_octets one; size > 0 && (one = sh_next_image(store, slot, &at)).count > 0;) {
        port_of(store)->feed_watchdog(port_of(store)->context);
        if (one.count == size && sh_has_sha256(one, sha256)) {
            return at;
        }
    }
    return SH_NOWHERE;
}

/* The second slot is another now. */
static void forget_second_slot(sh_store *store) {
    store->staged_at = store->spare_at = is_slow(store) ? SH_NOWHERE : second_slot(store);
    store->copied = 0;
}

sh_octets sh_find_confirmed(sh_store *store) {
    sh_record *record = &store->record;
    const uint32_t size = record->confirmed_size;
    uint32_t own = find(store, record->slot, size, record->confirmed_sha256);
    uint32_t spare = own == SH_NOWHERE || is_slow(store)
                         ? find(store, record->slot ^ 1u, size, record->confirmed_sha256)
                         : SH_NOWHERE;
    if (own == SH_NOWHERE && spare != SH_NOWHERE) {
        own = spare;
        spare = SH_NOWHERE;
        record->slot ^= 1u;
        record->serial += is_slow(store);
        unstage(record);
        store->received = 0;
    }
    store->confirmed_at = own;
    forget_second_slot(store);
    if (is_slow(store)) {
        store->spare_at = spare;
        store->copied = spare == SH_NOWHERE ? 0 : size;
        store->staged_at = find(store, record->slot ^ 1u, store->received, record->staged_sha256);
        store->received = store->staged_at == SH_NOWHERE ? 0 : store->received;
    }
    return own == SH_NOWHERE ? (sh_octets){NULL, 0} : sh_stored(store, own, size);
}

static bool has_room(const sh_store *store, uint32_t sectors) {
    const uint32_t used = store->used[store->record.slot ^ 1u];
    return used + sectors <= port_of(store)->slot_size / SH_SECTOR_BYTES;
}

/* Sets aside erased bytes of the second slot, which has room for them. */
static uint32_t claim(sh_store *store, uint32_t size) {
    uint32_t *used = &store->used[store->record.slot ^ 1u];
    const uint32_t at = second_slot(store) + *used * SH_SECTOR_BYTES;
    *used += sh_sectors(size);
    return at;
}

static void erase_second_slot(sh_store *store) {
    const sh_port *port = port_of(store);
    const uint32_t start = second_slot(store);
    uint32_t *used = &store->used[store->record.slot ^ 1u];
    /* A bit that is stuck spoils the one bundle that comes to lie on it, and not the slot. */
    const bool erased = sh_erase(port, start, *used * SH_SECTOR_BYTES);
    *used = erased ? 0 : sh_units_used(port, start, SH_SECTOR_BYTES, *used);
    forget_second_slot(store);
    store->received = store->tended = 0;
}

void sh_make_room_for_update(sh_store *store) {
    const uint32_t each = sh_sectors(store->record.confirmed_size);
    const uint32_t spare = store->spare_at == SH_NOWHERE ? 0 : each;
    if (store->used[store->record.slot ^ 1u] > spare && !has_room(store, 2 * each - spare) &&
        store->received == 0 && store->confirmed_at != SH_NOWHERE) {
        erase_second_slot(store);
    }
}

void sh_make_room_for_records(sh_store *store, uint32_t quarters) {
    if (sh_copies_fuller_than(&store->copies, quarters)) {
        store->is_worn = !sh_renew_copies(&store->copies, &store->record);
        store->unstored = store->unstored && store->is_worn;
    }
}

bool sh_is_staging(const sh_store *store, uint32_t size, const uint8_t sha256[SH_SHA256_BYTES]) {
    return size == store->record.staged_size &&
           memcmp(sha256, store->record.staged_sha256, SH_SHA256_BYTES) == 0;
}

/* Saves a record in which nothing has been received yet. */
static sh_refusal save_afresh(sh_store *store, sh_record *record) {
    const sh_refusal refusal = save(store, record);
    store->received = refusal == SH_ACCEPTED ? 0 : store->received;
    return refusal;
}

sh_refusal sh_begin_staging(sh_store *store, const sh_begin *begin, bool on_loan, bool may_erase) {
    if (begin->size == 0 || begin->size > port_of(store)->slot_size) {
        return begin->size == 0 ? SH_REFUSAL_NOT_AN_IMAGE : SH_REFUSAL_TOO_LARGE;
    }
    if (sh_is_staging(store, begin->size, begin->sha256) && store->staged_at != SH_NOWHERE) {
        return on_loan ? SH_ACCEPTED : sh_lend(store, false);
    }
    if (!has_room(store, sh_sectors(begin->size)) && may_erase) {
        erase_second_slot(store);
    }
    if (!has_room(store, sh_sectors(begin->size))) {
        return may_erase ? SH_REFUSAL_NOT_STORED : SH_REFUSAL_NOT_ERASED;
    }
    sh_record record = store->record;
    record.staged_size = begin->size;
    record.staged_saved = 0;
    record.on_loan = on_loan;
    memcpy(record.staged_sha256, begin->sha256, SH_SHA256_BYTES);
    const sh_refusal refusal = save_afresh(store, &record);
    if (refusal == SH_ACCEPTED && is_slow(store)) {
        store->staged_at = claim(store, begin->size);
    }
    return refusal;
}

static bool write_chunk(const sh_store *store, const sh_chunk *chunk) {
    const sh_port *port = port_of(store);
    const uint32_t at = store->staged_at + chunk->offset;
    const uint32_t fresh = store->staged_at + sh_sectors(chunk->offset) * SH_SECTOR_BYTES;
    const uint32_t end = at + chunk->data.count;
    return (is_slow(store) || fresh >= end || sh_erase(port, fresh, end - fresh)) &&
           port->write(port->context, at, chunk->data.items, chunk->data.count);
}

sh_refusal sh_append(sh_store *store, const sh_chunk *chunk) {
    sh_record record = store->record;
    const uint32_t end = store->received + chunk->data.count;
    const bool last = end == record.staged_size;
    const bool fits = last || (end < record.staged_size && end % SH_CHUNK_ALIGNMENT == 0);
    if (chunk->data.count == 0 || !fits || chunk->offset != store->received ||
        store->staged_at == SH_NOWHERE) {
        return SH_REFUSAL_WRONG_LENGTH;
    }
    /* Where to go on from, should the flash fail. Slow flash cannot go back a little. */
    store->received = is_slow(store) ? 0 : record.staged_saved;
    record.staged_saved = last ? end : is_slow(store) ? 0 : end - end % SH_SECTOR_BYTES;
    sh_refusal refusal = write_chunk(store, chunk) ? SH_ACCEPTED : SH_REFUSAL_NOT_STORED;
    if (refusal == SH_ACCEPTED && record.staged_saved != store->received) {
        refusal = save(store, &record);
    }
    if (refusal == SH_ACCEPTED) {
        store->received = end;
    } else if (is_slow(store)) {
        store->staged_at = SH_NOWHERE;
    }
    return refusal;
}

sh_refusal sh_find_staged(const sh_store *store, const uint8_t sha256[SH_SHA256_BYTES],
                          sh_octets *bundle) {
    if (store->received == 0 || !sh_is_staging(store, store->received, sha256)) {
        return SH_REFUSAL_NOT_STAGED;
    }
    *bundle = sh_stored(store, store->staged_at, store->received);
    return sh_has_sha256(*bundle, sha256) ? SH_ACCEPTED : SH_REFUSAL_ALTERED;
}

sh_refusal sh_confirm_staged(sh_store *store, uint32_t counter) {
    sh_record record = store->record;
    unstage(&record);
    record.counter = counter;
    record.slot = store->record.slot ^ 1u;
    record.confirmed_size = store->record.staged_size;
    memcpy(record.confirmed_sha256, store->record.staged_sha256, SH_SHA256_BYTES);
    const sh_refusal refusal = save_afresh(store, &record);
    if (refusal == SH_ACCEPTED) {
        store->confirmed_at = store->staged_at;
        forget_second_slot(store);
    }
    return refusal;
}

sh_refusal sh_discard_staged(sh_store *store) {
    if (store->record.staged_size == 0) {
        return SH_ACCEPTED;
    }
    sh_record record = store->record;
    unstage(&record);
    return save_afresh(store, &record);
}

sh_refusal sh_lend(sh_store *store, bool on_loan) {
    if (store->record.staged_size == 0 || store->record.on_loan == on_loan) {
        return SH_ACCEPTED;
    }
    sh_record record = store->record;
    record.on_loan = on_loan;
    return save(store, &record);
}

void sh_end_loan(sh_store *store) {
    if (store->record.on_loan) {
        (void)sh_discard_staged(store); /* should this fail, the next start tries again */
    }
}

sh_copying sh_copy_to_spare(sh_store *store, uint32_t sector) {
    const sh_port *port = port_of(store);
    const sh_octets own = sh_stored(store, store->confirmed_at, store->record.confirmed_size);
    const uint32_t start = sector * SH_SECTOR_BYTES;
    const uint32_t end = sh_smaller(own.count, start + SH_SECTOR_BYTES);
    if (!is_slow(store)) {
        const uint32_t to = store->spare_at + start;
        const bool done = port->erase(port->context, to) &&
                          port->write(port->context, to, own.items + start, end - start);
        return done ? SH_COPY_DONE : SH_COPY_FAILED;
    }
    if (store->spare_at == SH_NOWHERE && has_room(store, sh_sectors(own.count))) {
        store->spare_at = claim(store, own.count);
        store->copied = 0;
    }
    /* A sector that was copied and has changed since cannot be mended, so a new spare is begun. */
    const uint32_t at = store->copied;
    const uint32_t size = sh_smaller(end - at, PIECE_BYTES);
    if (store->spare_at == SH_NOWHERE || at < start || at >= end ||
        !sh_program(port, store->spare_at + at, own.items + at, size)) {
        store->spare_at = SH_NOWHERE;
        return SH_COPY_FAILED;
    }
    store->copied += size;
    return store->copied == end ? SH_COPY_DONE : SH_COPY_BEGUN;
}
