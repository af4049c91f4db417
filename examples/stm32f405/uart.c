#include "uart.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define RCC_AHB1ENR REGISTER(0x40023830)
#define RCC_APB2ENR REGISTER(0x40023844)
#define GPIOA_MODER REGISTER(0x40020000)
#define GPIOA_PUPDR REGISTER(0x4002000C)
#define GPIOA_AFRH REGISTER(0x40020024)
#define USART1_SR REGISTER(0x40011000)
#define USART1_DR REGISTER(0x40011004)
#define USART1_BRR REGISTER(0x40011008)
#define USART1_CR1 REGISTER(0x4001100C)

enum {
    GPIOAEN = 1 << 0,
    USART1EN = 1 << 4
};
enum {
    RXNE = 1 << 5,
    TXE = 1 << 7
};
enum {
    RE = 1 << 2,
    TE = 1 << 3,
    UE = 1 << 13
};

#define CLOCK_HZ 16000000u
#define BAUD 115200u

void uart_start(void)
{
    RCC_AHB1ENR |= GPIOAEN;
    RCC_APB2ENR |= USART1EN;
    (void)RCC_APB2ENR;                                      /* the read waits until the clocks are enabled */
    GPIOA_AFRH = (GPIOA_AFRH & ~(0xFFu << 4)) | 0x77u << 4; /* PA9 and PA10: function 7 */
    GPIOA_PUPDR = (GPIOA_PUPDR & ~(3u << 20)) | 1u << 20;   /* PA10: pulled up, so that it idles unplugged */
    GPIOA_MODER = (GPIOA_MODER & ~(0xFu << 18)) | 0xAu << 18; /* both: alternate function */
    USART1_BRR = (CLOCK_HZ + BAUD / 2) / BAUD;
    USART1_CR1 = UE | TE | RE;
}

/* Reading the status and then the data also clears an overrun. */
uint8_t uart_read(void)
{
    while (!(USART1_SR & RXNE)) {
    }
    return (uint8_t)USART1_DR;
}

void uart_write(uint8_t byte)
{
    while (!(USART1_SR & TXE)) {
    }
    USART1_DR = byte;
}

void uart_print(const char *text)
{
    while (*text) {
        uart_write((uint8_t)*text++);
    }
}

void uart_print_number(uint32_t number)
{
    if (number >= 10) {
        uart_print_number(number / 10);
    }
    uart_write((uint8_t)('0' + number % 10));
}
