/** Limits the commands that one block queues in Redis ahead of lease renewals. */
const BATCH_SIZE = 500

export interface RecheckSenderInit {
  /** Resolves with false if the entry is finished or missing. */
  wakeEntry: (key: string) => Promise<boolean>
  onFinished: (key: string) => void
  onSent: () => void
  onError: (error: unknown) => void
}

/** Sends a worker's rechecks to Redis. Those that fail are retained, at most one for each watched entry. */
export class RecheckSender {
  readonly #init: RecheckSenderInit
  readonly #pendingKeys = new Set<string>()
  #isSending = false

  constructor(init: RecheckSenderInit) {
    this.#init = init
  }

  addKeys(keys: string[]): void {
    for (const key of keys) this.#pendingKeys.add(key)
    void this.sendPending()
  }

  /** Never rejects. Call it again after an outage. */
  async sendPending(): Promise<void> {
    if (this.#isSending) return
    this.#isSending = true
    let keys: string[] = []
    try {
      while (this.#pendingKeys.size > 0) {
        keys = this.#pendingKeys.values().take(BATCH_SIZE).toArray()
        for (const key of keys) this.#pendingKeys.delete(key)
        await Promise.all(
          keys.map(async key => {
            if (!(await this.#init.wakeEntry(key))) this.#init.onFinished(key)
          })
        )
        this.#init.onSent()
      }
    } catch (error) {
      for (const key of keys) this.#pendingKeys.add(key)
      this.#init.onError(error)
    } finally {
      this.#isSending = false
    }
  }
}
