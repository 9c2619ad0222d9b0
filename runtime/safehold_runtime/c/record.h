/* The store's record, and its two copies, each in a sector of its own.
 *
 * On flash that erases slowly, a copy is the last of a sector's entries, and a change is appended.
 * An erase that is cut short can bring an earlier entry to light. So there, `serial` rises with
 * every change, and the other copy, which is whole by then, outranks that entry.
 */
#ifndef SH_RECORD_H
#define SH_RECORD_H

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
    uint32_t used[2]; /* entries of each sector */
} sh_copies;

typedef enum { SH_RECORD_WHOLE, SH_RECORD_ABSENT, SH_RECORD_DAMAGED } sh_record_state;

sh_copies sh_find_copies(const sh_port *port);

/* Unless a copy is whole, the record is an empty one. `source` is the copy that decides. */
sh_record_state sh_read_record(const sh_copies *copies, sh_record *record, uint32_t *source);

/* Writes one copy, unless it says this already. */
bool sh_put_record(sh_copies *copies, uint32_t copy, sh_record record);

/* Changes both from `before`, so that a power cut leaves that or this. */
bool sh_change_record(sh_copies *copies, const sh_record *before, const sh_record *record);

/* The fuller the sectors, the more a change has to matter. The last entries are for new bars. */
bool sh_may_spend_entry(const sh_copies *copies, const sh_record *record);

/* Whether more than this many quarters of a sector's entries are used. */
bool sh_copies_fuller_than(const sh_copies *copies, uint32_t quarters);

/* Erases each sector in turn, and writes this record to it. */
bool sh_renew_copies(sh_copies *copies, const sh_record *record);

#endif
