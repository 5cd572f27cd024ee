import { ChainmeshError, printable } from '@chainmesh/core'
import { bech32m } from 'bech32'

export const PUBLIC_KEY_BYTES = 32

const PREFIX = 'cm'

/** Encodes a public key as Bech32m, whose checksum prevents a payment to a mistyped address. */
export function formatAddress(publicKey: Uint8Array): string {
  return bech32m.encode(PREFIX, bech32m.toWords(publicKey))
}

/** Parses an address in any letter case, ignoring whitespace. Throws `BAD_ADDRESS`, which names `fieldName`. */
export function parseAddress(text: string, fieldName: string = 'the address'): Uint8Array {
  const address = text.replace(/\s+/g, '').toLowerCase()
  const decodedAddress = bech32m.decodeUnsafe(address)
  const bytes = decodedAddress?.prefix === PREFIX ? bech32m.fromWordsUnsafe(decodedAddress.words) : undefined
  if (bytes?.length === PUBLIC_KEY_BYTES) return Uint8Array.from(bytes)

  const problem = address.startsWith(`${PREFIX}1`) ? 'is mistyped or truncated' : `must start with "${PREFIX}1"`
  throw new ChainmeshError('BAD_ADDRESS', `${fieldName} ${problem}: "${printable(text, 80)}"`)
}
