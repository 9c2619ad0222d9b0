/* The clock tree, and what runs from it: the time, the random numbers and the watchdog. */
#include "registers.h"
#include "stm32f405.h"

#define INTERNAL_MHZ 16u
#define FULL_MHZ 168u
/* From 1 MHz, the PLL makes 336. Half is the processor's, and a seventh the random numbers'. */
#define PLL_FACTORS (336u << RCC_PLLCFGR_PLLN_POS | 7u << RCC_PLLCFGR_PLLQ_POS)
#define PLL_RESERVED 0xF0BC8000u
#define FROM_PLL 2u
#define BUSES_AT_42_AND_84_MHZ (5u << RCC_CFGR_PPRE1_POS | 4u << RCC_CFGR_PPRE2_POS)
#define WAIT_STATES (5u << FLASH_ACR_LATENCY_POS)
#define MOST_LOOKS 400000u /* a tenth of a second or more, at 16 MHz */
#define TURN_US 250000u

#define WATCHDOG_START 0xCCCCu
#define WATCHDOG_UNLOCK 0x5555u
#define WATCHDOG_FEED 0xAAAAu

static volatile uint64_t ticks; /* of SysTick's whole turns */
static uint32_t ticks_per_us;

static bool comes(uint32_t address, uint32_t mask, uint32_t bits) {
    for (uint32_t look = 0; look < MOST_LOOKS; look++) {
        if ((peek(address) & mask) == bits) {
            return true;
        }
    }
    return false;
}

/* Whatever does not start is done without: first the crystal, and then the PLL. */
static bool runs_from_pll(uint32_t crystal_mhz) {
    uint32_t source = INTERNAL_MHZ << RCC_PLLCFGR_PLLM_POS;
    if (crystal_mhz > 0) {
        set(RCC_CR, RCC_CR_HSEON);
        if (comes(RCC_CR, RCC_CR_HSERDY, RCC_CR_HSERDY)) {
            source = RCC_PLLCFGR_PLLSRC | crystal_mhz << RCC_PLLCFGR_PLLM_POS;
        }
    }
    change(RCC_PLLCFGR, ~PLL_RESERVED, source | PLL_FACTORS);
    set(RCC_CR, RCC_CR_PLLON);
    /* With no prefetch, which the first revision of the chip does not support. */
    const uint32_t access = WAIT_STATES | FLASH_ACR_ICEN | FLASH_ACR_DCEN;
    poke(FLASH_ACR, access);
    if (!comes(RCC_CR, RCC_CR_PLLRDY, RCC_CR_PLLRDY) || !comes(FLASH_ACR, access, access)) {
        return false;
    }
    set(RCC_CFGR, BUSES_AT_42_AND_84_MHZ);
    set(RCC_CFGR, FROM_PLL << RCC_CFGR_SW_POS);
    if (comes(RCC_CFGR, 3u << RCC_CFGR_SWS_POS, FROM_PLL << RCC_CFGR_SWS_POS)) {
        return true;
    }
    poke(RCC_CFGR, 0);
    return false;
}

uint32_t start_clocks(uint32_t crystal_mhz) {
    const bool is_full = runs_from_pll(crystal_mhz);
    ticks_per_us = (is_full ? FULL_MHZ : INTERNAL_MHZ) / 8;
    poke(SYST_RVR, TURN_US * ticks_per_us - 1);
    poke(SYST_CVR, 0);
    poke(SYST_CSR, SYST_CSR_ENABLE | SYST_CSR_TICKINT);
    return (is_full ? FULL_MHZ / 2 : INTERNAL_MHZ) * 1000000u;
}

void systick_handler(void) { ticks += (uint64_t)TURN_US * ticks_per_us; }

/* An erase holds up the interrupt, and so the time, but no armed period is timed across one. */
uint64_t now_ns(void *context) {
    static uint64_t latest;
    (void)context;
    uint64_t whole = 0;
    uint32_t left = 0;
    do {
        whole = ticks;
        left = peek(SYST_CVR);
    } while (whole != ticks);
    const uint32_t turn = TURN_US * ticks_per_us;
    const uint64_t now = whole + (turn - left) % turn; /* the interrupt comes as it reaches zero */
    latest = now > latest ? now : latest;
    return latest / ticks_per_us * 1000 + latest % ticks_per_us * 1000 / ticks_per_us;
}

bool draw(void *context, uint64_t *number) {
    (void)context;
    set(RCC_AHB2ENR, RCC_AHB2ENR_RNGEN);
    poke(RNG_CR, RNG_CR_RNGEN);
    /* The first word only serves to show that the next differs. */
    uint32_t words[3] = {0};
    bool good = true;
    for (uint32_t i = 0; good && i < 3; i++) {
        good = comes(RNG_SR, RNG_SR_DRDY | RNG_SR_CECS | RNG_SR_SECS, RNG_SR_DRDY);
        words[i] = peek(RNG_DR);
    }
    poke(RNG_CR, 0);
    *number = (uint64_t)words[1] << 32 | words[2];
    return good && words[0] != words[1] && words[1] != words[2];
}

/* 4,096 counts of 64: 8 s, or 5.5 s with its oscillator at the fastest. Nothing can stop it. */
void start_watchdog(void) {
    poke(IWDG_KR, WATCHDOG_START);
    poke(IWDG_KR, WATCHDOG_UNLOCK);
    poke(IWDG_PR, 4);
    poke(IWDG_RLR, 0xFFF);
    (void)comes(IWDG_SR, 3, 0);
    poke(IWDG_KR, WATCHDOG_FEED);
}

void feed_watchdog(void *context) {
    (void)context;
    poke(IWDG_KR, WATCHDOG_FEED);
}
