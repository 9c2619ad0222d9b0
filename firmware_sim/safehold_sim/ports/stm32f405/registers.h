/* The STM32F405's registers that the port uses, as ST names them in RM0090 and stm32f405xx.h. */
#ifndef REGISTERS_H
#define REGISTERS_H

#include <stdint.h>

#ifdef MODELLED_BUS /* a test stands in for the chip */
uint32_t peek(uint32_t address);
void poke(uint32_t address, uint32_t value);
#else
/* NOLINTBEGIN(performance-no-int-to-ptr) */
static inline uint32_t peek(uint32_t address) { return *(volatile uint32_t *)address; }

static inline void poke(uint32_t address, uint32_t value) {
    *(volatile uint32_t *)address = value;
    __asm volatile("dsb" ::: "memory");
}
/* NOLINTEND(performance-no-int-to-ptr) */
#endif

static inline void change(uint32_t address, uint32_t mask, uint32_t bits) {
    poke(address, (peek(address) & ~mask) | bits);
}

static inline void set(uint32_t address, uint32_t bits) { change(address, 0, bits); }

#define FLASH_BASE 0x08000000u
#define FLASH_ACR 0x40023C00u
#define FLASH_ACR_LATENCY_POS 0
#define FLASH_ACR_ICEN (1u << 9)
#define FLASH_ACR_DCEN (1u << 10)
#define FLASH_ACR_DCRST (1u << 12)
#define FLASH_KEYR 0x40023C04u
#define FLASH_KEY1 0x45670123u
#define FLASH_KEY2 0xCDEF89ABu
#define FLASH_SR 0x40023C0Cu
#define FLASH_SR_OPERR (1u << 1)
#define FLASH_SR_WRPERR (1u << 4)
#define FLASH_SR_PGAERR (1u << 5)
#define FLASH_SR_PGPERR (1u << 6)
#define FLASH_SR_PGSERR (1u << 7)
#define FLASH_SR_BSY (1u << 16)
#define FLASH_CR 0x40023C10u
#define FLASH_CR_PG (1u << 0)
#define FLASH_CR_SER (1u << 1)
#define FLASH_CR_SNB_POS 3
#define FLASH_CR_PSIZE_POS 8
#define FLASH_CR_STRT (1u << 16)
#define FLASH_CR_LOCK (1u << 31)

#define RCC_CR 0x40023800u
#define RCC_CR_HSEON (1u << 16)
#define RCC_CR_HSERDY (1u << 17)
#define RCC_CR_PLLON (1u << 24)
#define RCC_CR_PLLRDY (1u << 25)
#define RCC_PLLCFGR 0x40023804u
#define RCC_PLLCFGR_PLLM_POS 0
#define RCC_PLLCFGR_PLLN_POS 6
#define RCC_PLLCFGR_PLLSRC (1u << 22)
#define RCC_PLLCFGR_PLLQ_POS 24
#define RCC_CFGR 0x40023808u
#define RCC_CFGR_SW_POS 0
#define RCC_CFGR_SWS_POS 2
#define RCC_CFGR_PPRE1_POS 10
#define RCC_CFGR_PPRE2_POS 13
#define RCC_AHB1ENR 0x40023830u
#define RCC_AHB1ENR_GPIOAEN (1u << 0)
#define RCC_AHB2ENR 0x40023834u
#define RCC_AHB2ENR_RNGEN (1u << 6)
#define RCC_APB1ENR 0x40023840u
#define RCC_APB1ENR_PWREN (1u << 28)
#define RCC_APB2ENR 0x40023844u
#define RCC_APB2ENR_USART1EN (1u << 4)
#define RCC_CSR 0x40023874u
#define RCC_CSR_RMVF (1u << 24)
#define RCC_CSR_PORRSTF (1u << 27)
#define RCC_CSR_IWDGRSTF (1u << 29)

#define PWR_CR 0x40007000u
#define PWR_CR_PVDE (1u << 4)
#define PWR_CR_PLS_POS 5
#define PWR_CSR 0x40007004u
#define PWR_CSR_PVDO (1u << 2)

#define GPIOA_MODER 0x40020000u
#define GPIOA_PUPDR 0x4002000Cu
#define GPIOA_AFRH 0x40020024u

#define USART1_SR 0x40011000u
#define USART1_SR_RXNE (1u << 5)
#define USART1_SR_TXE (1u << 7)
#define USART1_DR 0x40011004u
#define USART1_BRR 0x40011008u
#define USART1_CR1 0x4001100Cu
#define USART1_CR1_RE (1u << 2)
#define USART1_CR1_TE (1u << 3)
#define USART1_CR1_RXNEIE (1u << 5)
#define USART1_CR1_UE (1u << 13)
#define USART1_IRQ 37

#define IWDG_KR 0x40003000u
#define IWDG_PR 0x40003004u
#define IWDG_RLR 0x40003008u
#define IWDG_SR 0x4000300Cu

#define RNG_CR 0x50060800u
#define RNG_CR_RNGEN (1u << 2)
#define RNG_SR 0x50060804u
#define RNG_SR_DRDY (1u << 0)
#define RNG_SR_CECS (1u << 1)
#define RNG_SR_SECS (1u << 2)
#define RNG_DR 0x50060808u

/* The processor's own, as in Arm's ARMv7-M manual. */
#define SYST_CSR 0xE000E010u
#define SYST_CSR_ENABLE (1u << 0)
#define SYST_CSR_TICKINT (1u << 1)
#define SYST_RVR 0xE000E014u
#define SYST_CVR 0xE000E018u
#define NVIC_ISER1 0xE000E104u
#define SCB_VTOR 0xE000ED08u
#define SCB_AIRCR 0xE000ED0Cu
#define SCB_CPACR 0xE000ED88u

#endif
