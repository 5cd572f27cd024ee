import { z } from 'zod'
import { createBadNotificationError, decodeFrame } from './frame.js'
import { blockSchema, minerDataSchema, minimalChainSchema, minimalTxSchema, transactionSchema } from './monero.js'
import type { FullBodies, MoneroBodies, Notification, Topic } from './notification.js'

interface BodySchema {
  isList: boolean
  schema: z.ZodType
  /**
   * For a full topic: a field that only Monero's body has. A body without it is chain-specific, and may be any object.
   */
  markerField?: string
}

const BODY_SCHEMAS: Record<Topic, BodySchema> = {
  'json-minimal-chain_main': { isList: false, schema: minimalChainSchema },
  'json-minimal-txpool_add': { isList: true, schema: minimalTxSchema },
  'json-full-chain_main': { isList: true, schema: blockSchema, markerField: 'miner_tx' },
  'json-full-txpool_add': { isList: true, schema: transactionSchema, markerField: 'ringct' },
  'json-full-miner_data': { isList: false, schema: minerDataSchema, markerField: 'seed_hash' }
}

/**
 * Decodes a frame of one of the five topics, from monerod or from any Chainmesh node. Minimal bodies and Monero's full
 * bodies are validated field by field; for a chain with its own full bodies, pass their types as `Bodies`. Throws
 * `BAD_NOTIFICATION`.
 */
export function decodeNotification<Bodies extends FullBodies = MoneroBodies>(
  frame: Uint8Array | string
): Notification<Bodies> {
  const { topic, body } = decodeFrame(frame)
  if (!Object.hasOwn(BODY_SCHEMAS, topic))
    throw createBadNotificationError(`"${topic.slice(0, 40)}" is not one of the five topics`)
  const bodySchema = BODY_SCHEMAS[topic as Topic]
  if (!bodySchema.isList) validateEntry(body, bodySchema, topic)
  else if (Array.isArray(body)) body.forEach((item, index) => validateEntry(item, bodySchema, `${topic}[${index}]`))
  else throw createBadNotificationError(`${topic}: expected an array`)
  // Returns the parsed body, because the schema's copy would lose unknown fields and the field order.
  return { topic, body } as Notification<Bodies>
}

function validateEntry(value: unknown, { schema, markerField }: BodySchema, path: string): void {
  if (typeof value !== 'object' || value === null || Array.isArray(value))
    throw createBadNotificationError(`${path}: expected an object`)
  if (markerField !== undefined && !(markerField in value)) return
  const issue = schema.safeParse(value).error?.issues[0]
  if (issue !== undefined) throw createBadNotificationError(`${path}.${z.core.toDotPath(issue.path)}: ${issue.message}`)
}
