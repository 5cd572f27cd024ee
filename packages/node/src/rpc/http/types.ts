export interface HttpRequest {
  url: URL
  headers: Record<string, string>
  body: string
  /** The longest time without data. */
  timeoutMs: number
  signal: AbortSignal | undefined
  /** The request must not pass through a configured HTTP proxy. */
  isDirect: boolean
}

export interface HttpResponse {
  status: number
  text: string
}
