const CONTROL_CHARACTERS = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu

/** Sanitises text from a peer or a user for one line of a log or terminal. The result is well-formed UTF-16. */
export function printable(text: string, maxLength: number = 200): string {
  const truncatedText = text.length > maxLength ? `${text.slice(0, maxLength)}…` : text
  return truncatedText.toWellFormed().replace(CONTROL_CHARACTERS, '\uFFFD')
}
