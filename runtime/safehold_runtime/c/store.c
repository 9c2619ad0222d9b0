#include "store.h"

#include "image.h"
#include "numbers.h"

#define FIRST_COPY 0u
#define SECOND_COPY SH_SECTOR_BYTES
#define HASHED_BYTES ((uint32_t)offsetof(sh_record, own_sha256))

static const sh_record empty = {.magic = SH_STORE_MAGIC, .format = SH_STORE_FORMAT};

static uint32_t slot_start(const sh_store *store, uint32_t slot) {
    return 2 * SH_SECTOR_BYTES + slot * store->port->slot_size;
}

const uint8_t *sh_slot(const sh_store *store, uint32_t slot) {
    return store->port->flash + slot_start(store, slot);
}

static bool put(const sh_port *port, uint32_t offset, const uint8_t *bytes, uint32_t size) {
    const uint8_t *stored = port->flash + offset;
    return memcmp(stored, bytes, size) == 0 ||
           (port->erase(port->context, offset) && port->write(port->context, offset, bytes, size) &&
            memcmp(stored, bytes, size) == 0);
}

static bool put_record(const sh_port *port, uint32_t offset, sh_record record) {
    sh_sha256((const uint8_t *)&record, HASHED_BYTES, record.own_sha256);
    return put(port, offset, (const uint8_t *)&record, sizeof record);
}

static sh_refusal save(sh_store *store, const sh_record *record) {
    const sh_port *port = store->port;
    const uint8_t *first = port->flash + FIRST_COPY;
    /* The second copy is what a cut in the writing of the first falls back to. Two copies that are
     * alike need no hash to vouch for them, which would take a good part of a period. */
    const bool backed_up = memcmp(first, port->flash + SECOND_COPY, sizeof *record) == 0 &&
                           memcmp(first, &store->record, HASHED_BYTES) == 0;
    if (!(backed_up || put_record(port, SECOND_COPY, store->record)) ||
        !put_record(port, FIRST_COPY, *record)) {
        return SH_REFUSAL_NOT_STORED;
    }
    store->record = *record;
    store->tended = 0;
    store->unstored = false;
    (void)put(port, SECOND_COPY, first, sizeof *record); /* the first decides: the change is made */
    return SH_ACCEPTED;
}

static bool read_record(const sh_port *port, uint32_t offset, sh_record *record) {
    const uint8_t *copy = port->flash + offset;
    const uint32_t format = sh_word_at(copy + offsetof(sh_record, format));
    const uint32_t size =
        format == 1 ? offsetof(sh_record, kept) : HASHED_BYTES; /* 1 has no bars */
    *record = empty;
    memcpy(record, copy, size);
    record->format = SH_STORE_FORMAT;
    return record->magic == SH_STORE_MAGIC && (format == 1 || format == SH_STORE_FORMAT) &&
           record->slot <= 1 && record->staged_saved <= record->staged_size &&
           sh_larger(record->confirmed_size, record->staged_size) <= port->slot_size &&
           sh_has_sha256((sh_octets){copy, size}, copy + size);
}

static bool is_blank(const uint8_t *copy) {
    return memcmp(copy, copy + 1, sizeof(sh_record) - 1) == 0;
}

sh_record_state sh_open_store(sh_store *store, const sh_port *port) {
    *store = (sh_store){.port = port};
    sh_record second;
    const bool has_first = read_record(port, FIRST_COPY, &store->record);
    const bool has_second = read_record(port, SECOND_COPY, &second);
    /* The first copy decides, unless a bar could be written only to the second. */
    store->from_first = has_first && (!has_second || store->record.serial >= second.serial);
    if (has_first || has_second) {
        store->record = store->from_first ? store->record : second;
        store->received = store->record.staged_saved;
        return SH_RECORD_WHOLE;
    }
    store->record = empty;
    const bool blank = is_blank(port->flash + FIRST_COPY) || is_blank(port->flash + SECOND_COPY);
    return blank ? SH_RECORD_ABSENT : SH_RECORD_DAMAGED;
}

void sh_mend_store(sh_store *store) {
    const uint32_t source = store->from_first ? FIRST_COPY : SECOND_COPY;
    if (put_record(store->port, SECOND_COPY - source, store->record)) {
        (void)put_record(store->port, source, store->record);
    }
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
    const bool in_first = put_record(store->port, FIRST_COPY, store->record);
    const bool in_second = put_record(store->port, SECOND_COPY, store->record);
    store->unstored = !in_first && !in_second;
}

static void unstage(sh_record *record) {
    record->staged_size = record->staged_saved = record->on_loan = 0;
    memset(record->staged_sha256, 0, sizeof record->staged_sha256);
}

sh_octets sh_find_confirmed(sh_store *store) {
    sh_record *record = &store->record;
    for (uint32_t other = 0; other <= 1 && record->confirmed_size > 0; other++) {
        const sh_octets bundle = {sh_slot(store, record->slot ^ other), record->confirmed_size};
        if (sh_has_sha256(bundle, record->confirmed_sha256)) {
            if (other) {
                record->slot ^= 1u;
                unstage(record);
                store->received = 0;
            }
            return bundle;
        }
    }
    return (sh_octets){NULL, 0};
}

bool sh_is_staging(const sh_store *store, uint32_t size, const uint8_t sha256[SH_SHA256_BYTES]) {
    return size == store->record.staged_size &&
           memcmp(sha256, store->record.staged_sha256, SH_SHA256_BYTES) == 0;
}

/* Saves a record in which nothing has been received yet. */
static sh_refusal save_afresh(sh_store *store, const sh_record *record) {
    const sh_refusal refusal = save(store, record);
    store->received = refusal == SH_ACCEPTED ? 0 : store->received;
    return refusal;
}

sh_refusal sh_begin_staging(sh_store *store, const sh_begin *begin, bool on_loan) {
    if (begin->size == 0 || begin->size > store->port->slot_size) {
        return begin->size == 0 ? SH_REFUSAL_NOT_AN_IMAGE : SH_REFUSAL_TOO_LARGE;
    }
    if (sh_is_staging(store, begin->size, begin->sha256)) {
        return on_loan ? SH_ACCEPTED : sh_lend(store, false);
    }
    sh_record record = store->record;
    record.staged_size = begin->size;
    record.staged_saved = 0;
    record.on_loan = on_loan;
    memcpy(record.staged_sha256, begin->sha256, SH_SHA256_BYTES);
    return save_afresh(store, &record);
}

sh_refusal sh_append(sh_store *store, const sh_chunk *chunk) {
    const sh_port *port = store->port;
    sh_record record = store->record;
    const uint32_t end = store->received + chunk->data.count;
    const bool last = end == record.staged_size;
    const bool fits = last || (end < record.staged_size && end % SH_CHUNK_ALIGNMENT == 0);
    if (chunk->data.count == 0 || !fits || chunk->offset != store->received) {
        return SH_REFUSAL_WRONG_LENGTH;
    }
    const uint32_t start = slot_start(store, record.slot ^ 1u);
    store->received = record.staged_saved; /* where to go on from, should the flash fail */
    bool stored = true;
    for (uint32_t sector = (chunk->offset + SH_SECTOR_BYTES - 1) / SH_SECTOR_BYTES;
         stored && sector * SH_SECTOR_BYTES < end; sector++) {
        stored = port->erase(port->context, start + sector * SH_SECTOR_BYTES);
    }
    stored = stored && port->write(port->context, start + chunk->offset, chunk->data.items,
                                   chunk->data.count);
    record.staged_saved = last ? end : end - end % SH_SECTOR_BYTES;
    if (!stored ||
        (record.staged_saved != store->received && save(store, &record) != SH_ACCEPTED)) {
        return SH_REFUSAL_NOT_STORED;
    }
    store->received = end;
    return SH_ACCEPTED;
}

sh_refusal sh_find_staged(const sh_store *store, const uint8_t sha256[SH_SHA256_BYTES],
                          sh_octets *bundle) {
    if (store->received == 0 || !sh_is_staging(store, store->received, sha256)) {
        return SH_REFUSAL_NOT_STAGED;
    }
    *bundle = (sh_octets){sh_slot(store, store->record.slot ^ 1u), store->received};
    return sh_has_sha256(*bundle, sha256) ? SH_ACCEPTED : SH_REFUSAL_ALTERED;
}

sh_refusal sh_confirm_staged(sh_store *store, uint32_t counter) {
    sh_record record = store->record;
    unstage(&record);
    record.counter = counter;
    record.slot = store->record.slot ^ 1u;
    record.confirmed_size = store->record.staged_size;
    memcpy(record.confirmed_sha256, store->record.staged_sha256, SH_SHA256_BYTES);
    return save_afresh(store, &record);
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

bool sh_copy_to_spare(const sh_store *store, uint32_t sector) {
    const sh_port *port = store->port;
    const uint32_t at = sector * SH_SECTOR_BYTES;
    const uint32_t size = sh_smaller(store->record.confirmed_size - at, SH_SECTOR_BYTES);
    const uint32_t to = slot_start(store, store->record.slot ^ 1u) + at;
    return port->erase(port->context, to) &&
           port->write(port->context, to, sh_slot(store, store->record.slot) + at, size);
}
