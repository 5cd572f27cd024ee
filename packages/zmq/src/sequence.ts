/**
 * The `sequence` topic, which monerod lacks: numbered events, from which a subscriber detects a loss or a
 * reorganisation.
 */
import { z } from 'zod'
import { createBadNotificationError, decodeFrame } from './messages/frame.js'

const seq = z.bigint()
const id = z.string()
// The name of a named pool.
const pool = z.string().optional()

const sequenceEventSchema = z.discriminatedUnion('event', [
  z.object({ seq, event: z.enum(['block_connected', 'block_disconnected']), id, height: z.bigint(), prev_id: id }),
  z.object({ seq, event: z.literal('tx_added'), id, pool }),
  z.object({
    seq,
    event: z.literal('tx_removed'),
    id,
    cause: z.enum(['confirmed', 'replaced', 'evicted', 'obsolete']),
    replaced_by: id.optional(),
    pool
  })
])
const sequenceBodySchema = z.array(sequenceEventSchema)

/** `seq` increases by one with each event, from 0 when the publisher starts. Ids are in hex. */
export type SequenceEvent = z.infer<typeof sequenceEventSchema>

export interface SequenceNotification {
  topic: 'sequence'
  body: SequenceEvent[]
}

export const SEQUENCE_PREFIX: Buffer = Buffer.from('sequence:')

/** Throws `BAD_NOTIFICATION`. */
export function decodeSequence(frame: Uint8Array): SequenceNotification {
  const { data, error } = sequenceBodySchema.safeParse(decodeFrame(frame).body)
  if (error !== undefined)
    throw createBadNotificationError(`sequence${z.core.toDotPath(error.issues[0]!.path)}: ${error.issues[0]!.message}`)
  return { topic: 'sequence', body: data }
}
