import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { zmqSubscriber } from '@chainmesh/zmq'
import { printHint, printResult, printLine, toJson } from '../output.js'
import { createRpcClient } from '../rpc.js'
import type { TableCell, OutputOptions } from '../output.js'
import type { RpcOptions } from '../rpc.js'
import type { NodeStatus } from '@chainmesh/node/rpc-client'
import type { Notification, SequenceEvent, SequenceNotification } from '@chainmesh/zmq'

export interface WatchOptions extends OutputOptions, RpcOptions {
  zmq?: string
  topic?: string[]
}

type WatchedNotification = Notification | SequenceNotification

/** One notification per block and per transaction, in the format that costs the node least. */
const DEFAULT_TOPICS = ['json-minimal']

export async function runWatch(options: WatchOptions, signal: AbortSignal): Promise<void> {
  const topics = options.topic?.map(prefix => prefix.trim().toLowerCase()) ?? DEFAULT_TOPICS
  const endpoint = options.zmq ?? (await discoverEndpoint(options, signal))
  const subscriber = zmqSubscriber({ endpoint, topics, signal })
  subscriber.on('connected', () => printHint(`connected to ${endpoint}`))
  subscriber.on('disconnected', () => printHint(`lost ${endpoint}, and events until it is back`))
  subscriber.on('undecodable', error => printHint(`skipped a message: ${error.message}`))
  // EPIPE: the reader closed the pipe, as `head` does.
  process.stdout.on('error', () => subscriber.close())

  printHint(`connecting to ${endpoint}`)
  for await (const message of subscriber) printNotification(message, options)
}

async function discoverEndpoint(options: RpcOptions, signal: AbortSignal): Promise<string> {
  const client = await createRpcClient(options)
  const { zmq } = await client.call<NodeStatus>('node_status', undefined, { signal })
  if (zmq?.[0] === undefined)
    throw new ChainmeshError(
      'NO_PUBLISHER',
      `the node at ${options.rpc} publishes no events: start it with --zmq-pub tcp://127.0.0.1:PORT`
    )
  // A wildcard address refers to the node's host, which may be remote.
  const isLocal = ['127.0.0.1', '[::1]', 'localhost'].includes(client.hostname)
  return zmq[0]
    .replace('//0.0.0.0:', `//${isLocal ? '127.0.0.1' : client.hostname}:`)
    .replace('//[::]:', `//${isLocal ? '[::1]' : client.hostname}:`)
}

function printNotification(message: WatchedNotification, options: OutputOptions): void {
  const rows = options.json === true ? [] : toRows(message)
  if (rows === undefined) printLine(`${message.topic}  ${toJson(message.body)}`)
  else printResult(options, message, rows)
}

/** Returns `undefined` for the `json-full` topics, whose fields are chain-specific. */
function toRows({ topic, body }: WatchedNotification): TableCell[][] | undefined {
  switch (topic) {
    case 'json-minimal-chain_main':
      return body.ids.map((id, index) => ['block', id, `height ${body.first_height + BigInt(index)}`])
    case 'json-minimal-txpool_add':
      return body.map(({ id, fee }) => ['tx   ', id, `fee ${fee}`])
    case 'sequence':
      return body.map(item => [item.seq, item.event, item.id, formatEventDetail(item)])
    default:
      return undefined
  }
}

function formatEventDetail(event: SequenceEvent): string {
  if ('height' in event) return `height ${event.height}`
  if (!('cause' in event)) return ''
  return event.replaced_by === undefined ? event.cause : `${event.cause} by ${event.replaced_by}`
}
