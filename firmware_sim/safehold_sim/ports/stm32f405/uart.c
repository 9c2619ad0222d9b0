/* USART1, sending on PA9 and receiving on PA10. An interrupt takes in bytes while the core works.
 */
#include "registers.h"
#include "stm32f405.h"

#define RING_BYTES 4096u /* more than a frame; a power of two */
#define BOTH_PINS(bits, width, first)                                                              \
    ((bits) << (width) * (first) | (bits) << (width) * ((first) + 1))
#define ALTERNATE 2u
#define FUNCTION_USART1 7u
#define PULL_UP 1u

static volatile uint8_t ring[RING_BYTES];
static volatile uint32_t arrived, taken;

void start_uart(uint32_t bus_hz, uint32_t baud) {
    set(RCC_AHB1ENR, RCC_AHB1ENR_GPIOAEN);
    set(RCC_APB2ENR, RCC_APB2ENR_USART1EN);
    change(GPIOA_AFRH, BOTH_PINS(15u, 4, 9 - 8), BOTH_PINS(FUNCTION_USART1, 4, 9 - 8));
    change(GPIOA_PUPDR, BOTH_PINS(3u, 2, 9), BOTH_PINS(PULL_UP, 2, 9));
    change(GPIOA_MODER, BOTH_PINS(3u, 2, 9), BOTH_PINS(ALTERNATE, 2, 9));
    poke(USART1_BRR, (bus_hz + baud / 2) / baud);
    poke(USART1_CR1, USART1_CR1_UE | USART1_CR1_TE | USART1_CR1_RE | USART1_CR1_RXNEIE);
    poke(NVIC_ISER1, 1u << (USART1_IRQ - 32));
}

/* Reading both registers clears an overrun too. The ground repeats what that spoils. */
void uart_handler(void) {
    uint32_t status = peek(USART1_SR);
    do {
        const uint8_t byte = (uint8_t)peek(USART1_DR);
        if (status & USART1_SR_RXNE && arrived - taken < RING_BYTES) {
            ring[arrived % RING_BYTES] = byte;
            arrived++;
        }
        status = peek(USART1_SR);
    } while (status & USART1_SR_RXNE);
}

bool receive(uint8_t *byte) {
    __asm volatile("cpsid i" ::
                       : "memory"); /* or a byte could come between the test and the sleep */
    if (arrived == taken) {
        __asm volatile("dsb\n wfi" ::: "memory");
    }
    __asm volatile("cpsie i\n isb" ::: "memory");
    if (arrived == taken) {
        return false;
    }
    *byte = ring[taken % RING_BYTES];
    taken++;
    return true;
}

void send(void *context, const uint8_t *bytes, uint32_t size) {
    (void)context;
    for (uint32_t i = 0; i < size; i++) {
        while (!(peek(USART1_SR) & USART1_SR_TXE)) {
        }
        poke(USART1_DR, bytes[i]);
    }
}
