/** Stores one byte array across restarts. */
export interface PeerStorage {
  /** Identifies the storage in error messages, such as by its path. */
  name?: string
  /** Returns the last saved bytes, if there are any. */
  load(): Uint8Array | undefined | Promise<Uint8Array | undefined>
  /** Replaces the stored bytes atomically. Calls never overlap. */
  save(bytes: Uint8Array): void | Promise<void>
  /** Moves corrupt contents aside, and reports `cause`. Without this method, corrupt contents fail the start. */
  quarantine?(cause: Error): void | Promise<void>
}
