import { ChainmeshError, printable } from '@chainmesh/core'

/** Amounts, fees, balances and nonces are unsigned 64-bit integers. */
export const MAX_AMOUNT: bigint = 2n ** 64n - 1n

/** Parses decimal digits. Separators are rejected, as "1,000" and "1.000" depend on the locale. Throws `BAD_AMOUNT`. */
export function parseAmount(text: string, fieldName: string = 'the amount'): bigint {
  // The length limit bounds the cost of `BigInt()`.
  if (!/^\d{1,40}$/.test(text.trim())) {
    throw new ChainmeshError(
      'BAD_AMOUNT',
      `${fieldName} must be a whole number in plain digits, not "${printable(text, 40)}"`
    )
  }
  return requireAmount(BigInt(text), fieldName)
}

export function requireAmount(value: bigint, fieldName: string): bigint {
  if (typeof value !== 'bigint')
    throw new ChainmeshError('BAD_AMOUNT', `${fieldName} must be a bigint, not a ${typeof value}`)
  if (value < 0n || value > MAX_AMOUNT)
    throw new ChainmeshError('BAD_AMOUNT', `${fieldName} must be from 0 to ${MAX_AMOUNT}, not ${value}`)
  return value
}
