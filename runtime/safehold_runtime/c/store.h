/* Two slots, and a record of them and of the bars. The twin of store.py, which explains it. */
#ifndef SH_STORE_H
#define SH_STORE_H

#include "bars.h"
#include "crypto.h"
#include "port.h"

typedef struct {
    uint32_t magic;
    uint32_t format;
    uint32_t counter;
    uint32_t slot;
    uint32_t confirmed_size;
    uint32_t staged_size;
    uint32_t staged_saved;
    uint32_t serial;
    uint8_t confirmed_sha256[SH_SHA256_BYTES];
    uint8_t staged_sha256[SH_SHA256_BYTES];
    sh_kept kept;
    uint32_t on_loan;
    uint8_t own_sha256[SH_SHA256_BYTES];
} sh_record;

typedef struct {
    const sh_port *port;
    sh_record record;
    uint32_t received;
    bool from_first; /* the copy that the record was read from */
    bool unstored;   /* the record's bars are in neither copy */
    uint32_t tended; /* sectors of the spare found good, since the record last changed */
} sh_store;

typedef enum { SH_RECORD_WHOLE, SH_RECORD_ABSENT, SH_RECORD_DAMAGED } sh_record_state;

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

const uint8_t *sh_slot(const sh_store *store, uint32_t slot);

/* From its own slot, or else from the spare, which then becomes its own. Empty if neither has it.
 */
sh_octets sh_find_confirmed(sh_store *store);

bool sh_is_staging(const sh_store *store, uint32_t size, const uint8_t sha256[SH_SHA256_BYTES]);
sh_refusal sh_begin_staging(sh_store *store, const sh_begin *begin, bool on_loan);
sh_refusal sh_append(sh_store *store, const sh_chunk *chunk);

/* The staged bundle, if it is whole and has this hash. */
sh_refusal sh_find_staged(const sh_store *store, const uint8_t sha256[SH_SHA256_BYTES],
                          sh_octets *bundle);

sh_refusal sh_confirm_staged(sh_store *store, uint32_t counter);
sh_refusal sh_discard_staged(sh_store *store);

/* A staged bundle that is on loan is a bench's, and goes when its rehearsal ends. */
sh_refusal sh_lend(sh_store *store, bool on_loan);
void sh_end_loan(sh_store *store);

/* Copies a sector of the confirmed bundle to the other slot. */
bool sh_copy_to_spare(const sh_store *store, uint32_t sector);

#endif
