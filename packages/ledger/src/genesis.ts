import { Buffer } from 'node:buffer'
import { asError, ChainmeshError, equalBytes, hasCode, printable, sha256 } from '@chainmesh/core'
import { parseStrictJson } from '@chainmesh/core/internal/json'
import { z } from 'zod'
import { formatAddress, parseAddress } from './address.js'
import { MAX_AMOUNT, parseAmount } from './amount.js'

/** A validated genesis. Its lists are sorted by address, so their order in the file does not matter. */
export interface Genesis {
  name: string
  blockIntervalMs: number
  /** Addresses, in round-robin order. */
  authorities: string[]
  accounts: Array<{ address: string; balance: bigint }>
}

export interface GenesisInit extends Pick<Genesis, 'authorities' | 'accounts'> {
  /** Distinguishes otherwise identical networks. @default 'chainmesh' */
  name?: string
  /** The length of a slot. @default 500 */
  blockIntervalMs?: number
}

const VERSION = 1

// Each authority gets one slot in a round, so with more the block rate would collapse whenever few are running.
export const MAX_AUTHORITIES: number = 1000
// At about 110 bytes each, the genesis still fits in the largest block that peers serve.
const MAX_ACCOUNTS = 100_000
// Below this, timers and commits cannot keep up with the slots.
const MIN_INTERVAL_MS = 10
const MAX_INTERVAL_MS = 24 * 3600 * 1000

/** Adapts a throwing parser to a zod transform. */
function toZodTransform<T>(
  parse: (text: string) => T
): (value: string | number | bigint, context: z.RefinementCtx) => T {
  return (value, context) => {
    try {
      return parse(String(value))
    } catch (error) {
      context.addIssue(asError(error).message)
      return z.NEVER
    }
  }
}

const addressSchema = z.string().transform(toZodTransform(text => formatAddress(parseAddress(text))))

// JSON.parse rounds a number above 2^53.
const balanceSchema = z
  .custom<string | number | bigint>(
    value => typeof value === 'string' || typeof value === 'bigint' || Number.isSafeInteger(value),
    'must be a whole number, in quotes if it has more than 15 digits'
  )
  .transform(toZodTransform(text => parseAmount(text, 'the balance')))

/** An array or object is not serialised, as it may be nested deeply enough to overflow the stack. */
function describeValue(value: unknown): string {
  return typeof value === 'object' && value !== null ? 'a list or an object' : (JSON.stringify(value) ?? 'none')
}

const genesisSchema = z.strictObject({
  version: z.literal(VERSION, {
    error: ({ input }) => `this program reads version ${VERSION}, not ${describeValue(input)}`
  }),
  name: z.string().trim().normalize('NFC').min(1).max(100),
  blockIntervalMs: z.int().min(MIN_INTERVAL_MS).max(MAX_INTERVAL_MS),
  authorities: z.array(addressSchema).min(1).max(MAX_AUTHORITIES),
  accounts: z.array(z.strictObject({ address: addressSchema, balance: balanceSchema })).max(MAX_ACCOUNTS)
})

/** Throws `BAD_GENESIS`. */
export function createGenesis({
  name = 'chainmesh',
  blockIntervalMs = 500,
  authorities,
  accounts
}: GenesisInit): Genesis {
  return validateGenesis({ version: VERSION, name, blockIntervalMs, authorities, accounts })
}

/** Reads a genesis file's contents, or the canonical bytes that a peer sent. Throws `BAD_GENESIS`. */
export function parseGenesis(json: Uint8Array | string): Genesis {
  let fields: unknown
  try {
    fields = parseStrictJson(new TextDecoder('utf-8', { fatal: true }).decode(Buffer.from(json)))
  } catch (cause) {
    if (hasCode(cause, 'DUPLICATE_KEY')) throw createGenesisError(cause.message)
    throw createGenesisError(`invalid UTF-8 JSON: ${asError(cause).message}`)
  }
  return validateGenesis(fields)
}

/** Returns the indented text of a genesis file. */
export function formatGenesis(genesis: Genesis): string {
  return `${JSON.stringify(toJson(genesis), undefined, 2)}\n`
}

/** The one canonical form: block 0, which peers serve. */
export function encodeGenesis(genesis: Genesis): Uint8Array {
  return Buffer.from(JSON.stringify(toJson(genesis)))
}

/** The inverse of `encodeGenesis`. Any other encoding would have another hash, and throws `BAD_GENESIS`. */
export function decodeGenesis(bytes: Uint8Array): Genesis {
  const genesis = parseGenesis(bytes)
  if (!equalBytes(encodeGenesis(genesis), bytes)) throw createGenesisError('the bytes are not in canonical form')
  return genesis
}

/** The network's hash, from a genesis or from its canonical bytes. */
export function genesisHash(genesis: Genesis | Uint8Array): Uint8Array {
  return sha256(genesis instanceof Uint8Array ? genesis : encodeGenesis(genesis))
}

function toJson({ name, blockIntervalMs, authorities, accounts }: Genesis): object {
  return {
    version: VERSION,
    name,
    blockIntervalMs,
    authorities,
    accounts: accounts.map(({ address, balance }) => ({ address, balance: String(balance) }))
  }
}

function validateGenesis(fields: unknown): Genesis {
  const { data, error } = genesisSchema.safeParse(fields)
  if (error !== undefined) {
    // A misspelt field is also a missing one, and the unknown key is the more useful error. A newer version explains
    // both.
    const { path, message } =
      error.issues.find(issue => issue.path[0] === 'version' || issue.code === 'unrecognized_keys') ?? error.issues[0]!
    throw createGenesisError(path.length === 0 ? message : `${z.core.toDotPath(path)}: ${message}`)
  }
  // Transfers conserve the total, so no balance can overflow later.
  if (data.accounts.reduce((total, { balance }) => total + balance, 0n) > MAX_AMOUNT) {
    throw createGenesisError(`the sum of the balances exceeds ${MAX_AMOUNT}`)
  }
  return {
    name: data.name,
    blockIntervalMs: data.blockIntervalMs,
    authorities: sortByAddress('authorities', data.authorities, address => address),
    accounts: sortByAddress('accounts', data.accounts, account => account.address)
  }
}

function sortByAddress<T>(fieldName: string, entries: T[], getAddress: (entry: T) => string): T[] {
  const sortedEntries = entries.toSorted((a, b) => (getAddress(a) < getAddress(b) ? -1 : 1))
  const duplicateAddress = sortedEntries
    .map(getAddress)
    .find((address, index, addresses) => address === addresses[index + 1])
  if (duplicateAddress !== undefined) throw createGenesisError(`${fieldName}: ${duplicateAddress} is listed twice`)
  return sortedEntries
}

function createGenesisError(reason: string): ChainmeshError {
  return new ChainmeshError('BAD_GENESIS', `the genesis is not valid: ${printable(reason, 300)}`)
}
