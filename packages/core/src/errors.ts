/** An error with a stable `code` and a one-line `message`. Match on `code`: `message` may change between releases. */
export class ChainmeshError<Code extends string = string> extends Error {
  override readonly name: string = 'ChainmeshError'
  readonly code: Code

  constructor(code: Code, message: string, options?: ErrorOptions) {
    super(message, options)
    this.code = code
  }
}

export function hasCode<Code extends string>(error: unknown, code: Code): error is ChainmeshError<Code> {
  return error instanceof ChainmeshError && error.code === code
}

export function asError(thrownValue: unknown): Error {
  if (thrownValue instanceof Error) return thrownValue
  try {
    return new Error(String(thrownValue))
  } catch {
    return new Error('a thrown value has no string form', { cause: thrownValue })
  }
}

/** Creates the error for a peer that violated the wire protocol. */
export function protocolViolation(reason: string, options?: ErrorOptions): ChainmeshError<'PROTOCOL_VIOLATION'> {
  return new ChainmeshError('PROTOCOL_VIOLATION', reason, options)
}

/** Runs `decode` on a peer's bytes, and converts any exception to a `PROTOCOL_VIOLATION`. */
export function decodeFromPeer<Message>(messageName: string, decode: () => Message): Message {
  try {
    return decode()
  } catch (cause) {
    throw protocolViolation(`undecodable ${messageName}: ${asError(cause).message}`, { cause })
  }
}

/** Throws `BAD_OPTION`, with the option's name, for any of `options` that is set but is not a positive number. */
export function requirePositive(options: Record<string, number | undefined>): void {
  for (const [name, value] of Object.entries(options)) {
    if (value !== undefined && !(typeof value === 'number' && value > 0)) {
      throw new ChainmeshError('BAD_OPTION', `${name} must be a number above zero, not ${String(value)}`)
    }
  }
}
