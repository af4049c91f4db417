/* USART1, polled: TX on PA9 and RX on PA10, at 115200 baud, 8N1. */
#ifndef UART_H
#define UART_H

#include <stdint.h>

/* Turns on the clocks and sets the pins. Call it before the others. */
void uart_start(void);

/* Waits for a byte, and returns it. Bytes that arrive between calls are lost, except the first. */
uint8_t uart_read(void);

/* These wait until the last byte is in the transmitter. The number is printed in decimal. */
void uart_write(uint8_t byte);
void uart_print(const char *text);
void uart_print_number(uint32_t number);

#endif
