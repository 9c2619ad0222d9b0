/* Two slots, and a record of them and of the bars. The twin of store.py, which explains it.
 *
 * On flash that erases slowly, a bundle goes after whatever its slot already holds, and a start
 * finds it again by its hash. Only the two functions that make room erase anything.
 */
#ifndef SH_STORE_H
#define SH_STORE_H

#include "record.h"

#define SH_NOWHERE UINT32_MAX

typedef struct {
    sh_copies copies;
    sh_record record;
    uint32_t received;
    uint32_t source; /* the copy that the record was read from */
    /* Offsets in the flash. The last two may be SH_NOWHERE. */
    uint32_t confirmed_at;
    uint32_t staged_at;
    uint32_t spare_at;
    uint32_t copied;  /* of the spare, where erases are slow */
    uint32_t used[2]; /* likewise: of each slot, in whole SH_SECTOR_BYTES */
    bool unstored;    /* the record's bars or verdicts are in neither copy */
    bool is_worn;     /* the record's sectors could not be erased */
    uint32_t tended;  /* sectors of the spare found good, since the record last changed */
} sh_store;

/* Unless the record is whole, the store starts empty, with a counter of zero. */
sh_record_state sh_open_store(sh_store *store, const sh_port *port);

/* Makes both copies of the record say what it is now. */
void sh_mend_store(sh_store *store);

/* Stores these bars, or else changes nothing and returns false. */
bool sh_offer_bars(sh_store *store, const sh_kept *kept);

/* Stores these bars if either copy takes them, and in any case remembers them. */
void sh_keep_bars(sh_store *store, const sh_kept *kept);

/* This may break both copies, which bars the network too. */
void sh_insist_on_bars(sh_store *store, const sh_kept *kept);

/* Stores a serial number that no earlier start had. */
bool sh_count_start(sh_store *store);

static inline sh_octets sh_stored(const sh_store *store, uint32_t offset, uint32_t size) {
    return (sh_octets){store->copies.port->flash + offset, size};
}

/* The next place in a slot where a header claims a bundle that fits. `at` is SH_NOWHERE at first,
 * and the result is empty at the end. */
sh_octets sh_next_image(const sh_store *store, uint32_t slot, uint32_t *at);

/* From its own slot, or else from the spare, which then becomes its own. Empty if neither has it.
 */
sh_octets sh_find_confirmed(sh_store *store);

bool sh_is_staging(const sh_store *store, uint32_t size, const uint8_t sha256[SH_SHA256_BYTES]);
sh_refusal sh_begin_staging(sh_store *store, const sh_begin *begin, bool on_loan, bool may_erase);
sh_refusal sh_append(sh_store *store, const sh_chunk *chunk);

/* The staged bundle, if it is whole and has this hash. */
sh_refusal sh_find_staged(const sh_store *store, const uint8_t sha256[SH_SHA256_BYTES],
                          sh_octets *bundle);

sh_refusal sh_confirm_staged(sh_store *store, uint32_t counter);
sh_refusal sh_discard_staged(sh_store *store);

/* A staged bundle that is on loan is a bench's, and goes when its rehearsal ends. */
sh_refusal sh_lend(sh_store *store, bool on_loan);
void sh_end_loan(sh_store *store);

typedef enum { SH_COPY_FAILED, SH_COPY_BEGUN, SH_COPY_DONE } sh_copying;

/* Copies a sector of the confirmed bundle to the spare; or a piece of it, if writes are slow. */
sh_copying sh_copy_to_spare(sh_store *store, uint32_t sector);

/* Erases the record's sectors, if more than this many quarters of them are used. */
void sh_make_room_for_records(sh_store *store, uint32_t quarters);

/* Erases the second slot, if it holds only old bundles that keep out a spare and an update. */
void sh_make_room_for_update(sh_store *store);

#endif
