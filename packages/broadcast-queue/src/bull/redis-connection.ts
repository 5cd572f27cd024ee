import { asError, ChainmeshError, printable } from '@chainmesh/core'
import { getBackoffMs, MAX_TIMER_MS, toPlainOptions } from '@chainmesh/core/internal'
import { Redis } from './libraries.js'
import type { Redis as Client, RedisOptions } from 'ioredis'

/** With any other value, Redis may lose a write that it has acknowledged. */
const SAFE_SETTINGS = {
  appendonly: 'yes',
  appendfsync: 'always',
  'no-appendfsync-on-rewrite': 'no',
  'maxmemory-policy': 'noeviction'
}

/** Reconnects quickly after a restart, and at most once a second in a long outage. */
const getReconnectDelayMs = (attempt: number): number => getBackoffMs({ initialMs: 100, maxMs: 1000 }, attempt)

function createClient(
  address: string,
  options: Pick<RedisOptions, 'lazyConnect' | 'commandTimeout' | 'retryStrategy'>
): Client {
  try {
    return new Redis(address, options)
  } catch {
    // No `cause`: it contains the whole URL, including the password.
    throw new ChainmeshError(
      'BAD_OPTION',
      '"redis" is not a valid URL: check its port, and percent-encode any "#", "/", "?" or "%" in its password'
    )
  }
}

export interface RedisConnectionInit {
  /** A `redis://` or `rediss://` URL, the path of a Unix socket, or ioredis's options. */
  redis: string | RedisOptions
  /** The timeout of each command, including any wait for a reconnection. @default 10000 */
  redisTimeoutMs?: number | undefined
  /** Skips the check of Redis's settings, for a service that is durable by other means or hides them. @default false */
  assumeDurable?: boolean | undefined
}

/** A Redis connection whose writes resolve only if the server's settings make acknowledged writes durable. */
export class RedisConnection {
  readonly client: Client
  readonly #assumeDurable: boolean
  #pendingCheck: Promise<void> = Promise.resolve()
  #unsafeError: ChainmeshError | undefined

  /** The default `redisTimeoutMs` is longer than a Redis restart, and shorter than most HTTP client timeouts. */
  constructor({ redis, redisTimeoutMs = 10_000, assumeDurable }: RedisConnectionInit) {
    const commandTimeout = Math.min(redisTimeoutMs, MAX_TIMER_MS)
    const options = { lazyConnect: true, commandTimeout, retryStrategy: getReconnectDelayMs }
    const isOptions = typeof redis === 'object' && redis !== null && !(redis instanceof Redis)
    if (typeof redis === 'string' && redis.trim() !== '') this.client = createClient(redis.trim(), options)
    else if (isOptions) this.client = new Redis({ ...toPlainOptions(redis), ...options, replyMapping: 'legacy' })
    else
      throw new ChainmeshError(
        'BAD_OPTION',
        'a BullQueue requires the option "redis": a URL, the path of a socket, or connection options'
      )
    if (this.client.options.keyPrefix)
      throw new ChainmeshError('BAD_OPTION', 'BullMQ does not support "keyPrefix": give the queue a "name" instead')
    this.#assumeDurable = assumeDurable === true
  }

  get isConnected(): boolean {
    return this.client.status === 'ready'
  }

  /** Fails with `REDIS_UNREACHABLE` or `UNSAFE_REDIS`. `onError` receives later connection errors. */
  async connect(onError: (error: Error) => void): Promise<void> {
    // The rejection of `connect` reports only that the connection closed. The `error` event has the cause.
    let connectError: Error | undefined
    let handleError = (error: Error): void => {
      connectError ??= error
    }
    this.client.on('error', error => {
      handleError(error)
    })
    await this.client.connect().catch(handleError)
    // No `cause`: after a failed login it contains the password, which would be logged.
    if (connectError !== undefined)
      throw new ChainmeshError('REDIS_UNREACHABLE', `cannot connect to Redis: ${printable(connectError.message)}`)
    handleError = error => {
      onError(new ChainmeshError('REDIS_UNREACHABLE', `lost the connection to Redis: ${printable(error.message)}`))
    }
    this.client.on('ready', () => {
      this.checkSettings().catch(onError)
    })
    await this.checkSettings()
  }

  /** Reloads the server's settings. If they are unsafe, this call and later writes fail with `UNSAFE_REDIS`. */
  async checkSettings(): Promise<void> {
    if (this.#assumeDurable) return
    this.#pendingCheck = this.read(async () => {
      this.#unsafeError = await this.#findUnsafeSettings()
    })
    await this.#pendingCheck
    this.#requireSafe()
  }

  async read<Reply>(command: (client: Client) => Promise<Reply>): Promise<Reply> {
    try {
      return await command(this.client)
    } catch (cause) {
      throw new ChainmeshError(
        'STORE_FAILED',
        `a Redis command of the broadcast queue failed: ${printable(asError(cause).message)}`,
        { cause }
      )
    }
  }

  /** Writes reach Redis in the order of these calls. */
  async write<Reply>(command: (client: Client) => Promise<Reply>): Promise<Reply> {
    this.#requireSafe()
    const reply = await this.read(command)
    // The command may have been resent after a reconnection, to a server whose settings are not yet checked.
    await this.#pendingCheck
    this.#requireSafe()
    return reply
  }

  #requireSafe(): void {
    if (this.#unsafeError !== undefined) throw this.#unsafeError
  }

  async #findUnsafeSettings(): Promise<ChainmeshError | undefined> {
    const expectedSettings = Object.entries(SAFE_SETTINGS)
    let actualValues: string[]
    try {
      actualValues = await Promise.all(
        expectedSettings.map(async ([name]) => ((await this.client.config('GET', name)) as string[])[1] ?? 'unknown')
      )
    } catch (error) {
      if (asError(error).name !== 'ReplyError') throw error
      const settings = expectedSettings.map(setting => `"${setting.join(' ')}"`).join(', ')
      return new ChainmeshError(
        'UNSAFE_REDIS',
        `cannot read the Redis settings (${printable(asError(error).message)}): allow CONFIG GET, or set ${settings} and pass assumeDurable`
      )
    }
    const corrections = expectedSettings.flatMap(([name, value], index) =>
      actualValues[index] === value ? [] : `"${name} ${value}" (it is ${printable(actualValues[index]!)})`
    )
    return corrections.length === 0
      ? undefined
      : new ChainmeshError(
          'UNSAFE_REDIS',
          `this Redis could lose acknowledged transactions: set ${corrections.join(', ')}`
        )
  }
}
