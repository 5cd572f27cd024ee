/**
 * monerod's bodies, with their fields in wire order. Each schema checks a decoded body, and is the source of its type.
 * Fields that a later version adds pass unchecked.
 */
import { z } from 'zod'

const MAX_UINT64 = 2n ** 64n - 1n
const UINT64_ERROR_MESSAGE = 'expected an integer from 0 to 2^64 - 1'
const uint64 = z.bigint(UINT64_ERROR_MESSAGE).min(0n, UINT64_ERROR_MESSAGE).max(MAX_UINT64, UINT64_ERROR_MESSAGE)
const hex = z.string().regex(/^[0-9a-f]*$/, 'expected lower-case hex')
const hexArray = z.array(hex)

/**
 * An object with exactly one of the fields of `kinds`. Unlike a plain union, it reports the error inside that field.
 */
function createVariantSchema<Kinds extends Record<string, z.ZodType>>(kinds: Kinds): z.ZodType<ExactlyOneOf<Kinds>> {
  const names = Object.keys(kinds)
  const schema = z
    .object(kinds)
    .partial()
    .refine(value => Object.keys(value).length === 1, `expected exactly one of ${names.join(', ')}`)
  return schema as z.ZodType as z.ZodType<ExactlyOneOf<Kinds>>
}
type ExactlyOneOf<Kinds> = { [Name in keyof Kinds]: Record<Name, z.infer<Kinds[Name]>> }[keyof Kinds]

const scriptSchema = z.object({ keys: hexArray, script: hex })

// The script kinds are obsolete: the format defines them, but no Monero block contains them.
const inputSchema = createVariantSchema({
  to_key: z.object({ amount: uint64, key_offsets: z.array(uint64), key_image: hex }),
  gen: z.object({ height: uint64 }),
  to_script: z.object({ prev: hex, prevout: uint64, sigset: hex }),
  to_scripthash: z.object({ prev: hex, prevout: uint64, script: scriptSchema, sigset: hex })
})

const outputSchema = z
  .object({ amount: uint64 })
  .and(
    createVariantSchema({
      to_tagged_key: z.object({ key: hex, view_tag: hex }),
      to_key: z.object({ key: hex }),
      to_script: scriptSchema,
      to_scripthash: z.object({ hash: hex })
    })
  )

const prunableSchema = z.object({
  range_proofs: z.array(z.object({ asig: z.object({ s0: hexArray, s1: hexArray, ee: hex }), Ci: hexArray })),
  bulletproofs: z.array(
    z.object({
      V: hexArray,
      A: hex,
      S: hex,
      T1: hex,
      T2: hex,
      taux: hex,
      mu: hex,
      L: hexArray,
      R: hexArray,
      a: hex,
      b: hex,
      t: hex
    })
  ),
  /** Omitted by old versions of monerod. */
  bulletproofs_plus: z
    .array(z.object({ V: hexArray, A: hex, A1: hex, B: hex, r1: hex, s1: hex, d1: hex, L: hexArray, R: hexArray }))
    .optional(),
  mlsags: z.array(z.object({ ss: z.array(hexArray), cc: hex })),
  /** Omitted by old versions of monerod. */
  clsags: z.array(z.object({ s: hexArray, c1: hex, D: hex })).optional(),
  pseudo_outs: hexArray
})

const ringCtSchema = z.object({
  /** When it is 0, the other fields are absent. */
  type: uint64,
  encrypted: z.array(z.object({ mask: hex, amount: hex })).optional(),
  commitments: hexArray.optional(),
  fee: uint64.optional(),
  /** Absent if pruned. */
  prunable: prunableSchema.optional()
})

export const transactionSchema = z.object({
  version: uint64,
  unlock_time: uint64,
  inputs: z.array(inputSchema),
  outputs: z.array(outputSchema),
  extra: hex,
  /** A ring for each input, before RingCT. Absent if pruned. */
  signatures: z.array(hexArray).optional(),
  ringct: ringCtSchema
})

export const blockSchema = z.object({
  major_version: uint64,
  minor_version: uint64,
  timestamp: uint64,
  prev_id: hex,
  nonce: uint64,
  miner_tx: transactionSchema,
  tx_hashes: hexArray
})

export const minerDataSchema = z.object({
  major_version: uint64,
  /** The height of the next block. */
  height: uint64,
  prev_id: hex,
  seed_hash: hex,
  /** `0x` and up to 128 bits of hex, which `BigInt()` reads. */
  difficulty: z.string().regex(/^0x[0-9a-f]{1,32}$/i, 'expected 0x and up to 32 hex digits'),
  median_weight: uint64,
  already_generated_coins: uint64,
  tx_backlog: z.array(z.object({ id: hex, weight: uint64, fee: uint64 }))
})

export const minimalChainSchema = z.object({ first_height: uint64, first_prev_id: hex, ids: hexArray })

export const minimalTxSchema = z.object({ id: hex, blob_size: uint64, weight: uint64, fee: uint64 })

export type MoneroInput = z.infer<typeof inputSchema>
export type MoneroOutput = z.infer<typeof outputSchema>
export type MoneroRingCt = z.infer<typeof ringCtSchema>
export type MoneroTransaction = z.infer<typeof transactionSchema>
export type MoneroBlock = z.infer<typeof blockSchema>
export type MoneroMinerData = z.infer<typeof minerDataSchema>
export type MinimalChain = z.infer<typeof minimalChainSchema>
export type MinimalTx = z.infer<typeof minimalTxSchema>
