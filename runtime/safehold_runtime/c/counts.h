/* Tells a new request from a repeated or an old one. The twin of counts.py, which explains it. */
#ifndef SH_COUNTS_H
#define SH_COUNTS_H

#include "link.h"

#define SH_REQUEST_KINDS (SH_APID_REHEARSE - SH_APID_BEGIN + 1)

typedef struct {
    uint32_t received; /* with `refusal`, the reply to an update */
    uint16_t sequence;
    uint16_t crc;
    uint16_t age;
    uint8_t refusal;
    bool is_known;
} sh_latest;

typedef struct {
    sh_latest latest[SH_REQUEST_KINDS];
    uint16_t last; /* of any kind; SH_NO_SEQUENCE at first */
    uint16_t last_apid;
} sh_counts;

typedef enum { SH_NEW, SH_REPEATED, SH_OLD } sh_standing;

/* Not for Hello. */
static inline sh_latest *sh_latest_like(sh_counts *counts, const sh_packet *request) {
    return &counts->latest[request->apid - SH_APID_BEGIN];
}

void sh_greet_counts(sh_counts *counts);
sh_standing sh_admit(sh_counts *counts, const sh_packet *request);

#endif
